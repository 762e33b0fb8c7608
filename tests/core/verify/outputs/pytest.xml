<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest" errors="1" failures="2" skipped="1" tests="6" time="1.027" timestamp="2026-12-27T13:13:50.195349+00:00"><testcase classname="" name="tests.test_broken" time="0.000"><error message="collection failure">ImportError while importing test module '/shop/tests/test_broken.py'.
Hint: make sure your test modules/packages have valid Python names.
Traceback:
/usr/lib/python3.11/importlib/__init__.py:126: in import_module
    return _bootstrap._gcd_import(name[level:], package, level)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
tests/test_broken.py:1: in &lt;module&gt;
    import missing
E   ModuleNotFoundError: No module named 'missing'</error></testcase><testcase classname="tests.test_cart" name="test_adds" time="0.019" /><testcase classname="tests.test_cart" name="test_rounds" time="0.001"><failure message="assert 2 == 3&#10; +  where 2 = round(2.5)">&gt;   def test_rounds(): assert round(2.5) == 3
                       ^^^^^^^^^^^^^^^^^^^^^^
E   assert 2 == 3
E    +  where 2 = round(2.5)

tests/test_cart.py:3: AssertionError</failure></testcase><testcase classname="tests.test_cart" name="test_later" time="0.004"><skipped type="pytest.skip" message="later">/shop/tests/test_cart.py:4: later</skipped></testcase><testcase classname="tests.test_cart.TestTax" name="test_rate[a - b]" time="0.001"><failure message="AssertionError: assert 'a - b' == 'c.d'&#10;  &#10;  - c.d&#10;  + a - b">self = &lt;test_cart.TestTax object at 0x7f88609d3fd0&gt;, rate = 'a - b'

    @pytest.mark.parametrize("rate", ["a - b", "c.d"])
&gt;   def test_rate(self, rate): assert rate == "c.d"
                               ^^^^^^^^^^^^^^^^^^^^
E   AssertionError: assert 'a - b' == 'c.d'
E     
E     - c.d
E     + a - b

tests/test_cart.py:8: AssertionError</failure></testcase><testcase classname="tests.test_cart.TestTax" name="test_rate[c.d]" time="0.001" /></testsuite></testsuites>
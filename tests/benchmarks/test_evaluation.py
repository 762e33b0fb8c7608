import json
import shutil
import sys

import httpx
import openai
import pytest

from benchmarks.evaluation import results
from benchmarks.evaluation.__main__ import main
from benchmarks.evaluation.humaneval import humaneval_tasks
from benchmarks.evaluation.meter import Conditions, Meter
from benchmarks.evaluation.task import repository_tasks, write
from tests.support.model import INPUT_TOKENS, OUTPUT_TOKENS, Raw

TASKS = {task.id: task for task in repository_tasks()}
HELLO = {"model": "any", "messages": [{"role": "user", "content": "Hello"}]}

# Writes the files that the model names, and always claims success.
BOASTFUL_AGENT = """
import json, os, pathlib, urllib.request
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
reply = json.load(opener.open(url, b'{"messages": []}'))
for path, text in json.loads(reply["choices"][0]["message"]["content"]).items():
    pathlib.Path(path).write_text(text)
print('{"success": true}')
"""


@pytest.fixture
def evaluate(model, tmp_path):
    agent = tmp_path / "agent"
    agent.write_text(f"#!{sys.executable}{BOASTFUL_AGENT}")
    agent.chmod(0o755)
    fixed = ["--out", str(tmp_path), "--base-url", model.url, "--model", model.name]
    return lambda *arguments: main(["run", "gitea-agent", str(agent), *fixed, *arguments])


@pytest.fixture
def meter(model, tmp_path):
    with httpx.Client(base_url=model.url) as endpoint:
        yield lambda **limits: Meter(endpoint, Conditions(model="m", **limits), tmp_path / "calls")


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_task_fails_at_first_and_passes_with_its_reference(task):
    if not shutil.which(program := task.check.split()[0]):
        pytest.skip(f"needs {program}")
    assert task.faults() == []


@pytest.mark.parametrize("examples", ["", "    >>> double(2)  # even\n    4\n"])
def test_a_humaneval_problem_shows_only_the_examples_of_its_docstring(tmp_path, examples):
    problem = {
        "task_id": "HumanEval/0",
        "entry_point": "double",
        "prompt": f'def double(n):\n    """Twice n.\n{examples}    """\n',
        "canonical_solution": "    return 2 * n\n",
        "test": "def check(candidate):\n    assert candidate(21) == 42\n",
    }
    (tmp_path / "problems.jsonl").write_text(json.dumps(problem))
    [task] = humaneval_tasks(tmp_path / "problems.jsonl", 20)
    assert task.faults() == []
    write(tmp_path / "guess", {"solution.py": "def double(n): return 4"})
    assert task.judge(tmp_path / "guess") == (True, False)


def test_streamed_and_whole_replies_count_alike_under_the_same_sampling(model, meter):
    model.script("whole", "a streamed reply of several pieces")
    counted = meter(reply_tokens=50)
    with counted.serving() as url, openai.OpenAI(base_url=url, api_key="none") as client:
        whole = client.chat.completions.create(**HELLO, temperature=1, max_completion_tokens=999)
        stream = client.chat.completions.create(**HELLO, top_p=0.5, stream=True)
        streamed = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
    replies = [json.loads(line)["reply"] for line in counted.transcript.read_text().splitlines()]
    assert replies == [whole.choices[0].message.content, streamed]
    assert replies == ["whole", "a streamed reply of several pieces"]
    assert (counted.input_tokens, counted.output_tokens) == (2 * INPUT_TOKENS, 2 * OUTPUT_TOKENS)
    same = HELLO | {"model": "m", "temperature": 0, "max_tokens": 50}
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    assert [request.body for request in model.requests] == [same, same | streaming]


@pytest.mark.parametrize("limit", [{"calls": 2}, {"total_tokens": 2 * INPUT_TOKENS}])
def test_a_call_past_a_limit_never_reaches_the_model(model, meter, limit):
    model.script("one", "two", "three")
    counted = meter(**limit)
    with counted.serving() as url:
        codes = [httpx.post(f"{url}/chat/completions", json=HELLO).status_code for _ in range(3)]
    assert (codes, len(model.requests), counted.limited) == ([200, 200, 400], 2, True)


@pytest.mark.slow
def test_a_second_run_does_only_the_tasks_that_have_no_result(model, evaluate, tmp_path):
    model.script(TASKS["python-notes"].reference, Raw(503), TASKS["python-paging"].reference)
    assert evaluate("--only", "python-notes", "python-paging") == 1
    assert [result.task for result in results.read(tmp_path)] == ["python-notes"]
    assert evaluate("--only", "python-notes", "python-paging") == 0
    assert [result.solved for result in results.read(tmp_path)] == [True, True]
    assert len(model.requests) == 3


def test_results_under_other_limits_are_not_continued(model, evaluate, capsys):
    model.script({})
    assert evaluate("--only", "python-notes") == 0
    assert evaluate("--only", "python-paging", "--calls", "3") == 2
    assert "other limits" in capsys.readouterr().err


def test_the_table_tells_solved_from_overfitted_and_from_tampered(
    model, evaluate, tmp_path, capsys
):
    paging = TASKS["python-paging"].files["paging.py"].replace("// size", "// size + 1")
    tampered = {"test_words.py": ""}
    model.script(TASKS["python-notes"].reference, {"paging.py": paging}, tampered)
    evaluate("--only", "python-notes", "python-paging", "python-words")
    assert main(["report", str(tmp_path)]) == 0
    row = capsys.readouterr().out.splitlines()[-1]
    assert row.startswith("| repository | gitea-agent | 1 of 3 | 2 | 1 | 0 | 3 | 330 | 330 |")


def test_agents_are_compared_on_the_tasks_that_all_have_had(model, evaluate, tmp_path, capsys):
    model.script(TASKS["python-notes"].reference, TASKS["python-words"].reference)
    evaluate("--only", "python-notes", "python-words")
    results.append(tmp_path, results.read(tmp_path)[0].model_copy(update={"agent": "aider"}))

    def report(*options):
        capsys.readouterr()
        return main(["report", str(tmp_path), *options]), "".join(capsys.readouterr())

    status, both = report()
    assert (status, both.count("| 1 of 1 |")) == (0, 2)
    assert both.endswith("not every agent has had them: python-words.\n")
    assert "| gitea-agent | 2 of 2 |" in report("--agents", "gitea-agent")[1]
    assert "Left out" not in report("--only", "*-notes")[1]
    assert report("--only", "go-*") == (2, "No result matches --agents, --labels and --only.\n")
    lone = {"agent": "mini-swe-agent", "task": "python-paging"}
    results.append(tmp_path, results.read(tmp_path)[0].model_copy(update=lone))
    assert "No task has a result for every agent" in report()[1]


def test_a_prefix_is_shared_with_any_earlier_request_and_ends_at_the_first_change(model, meter):
    counted = meter()
    with counted.serving() as url:
        for text in ("a" * 9000, "b" * 9000, "a" * 4500 + "c" * 4500, "b" * 9000):
            model.script("Yes")
            httpx.post(f"{url}/chat/completions", json={"messages": [{"content": text}]})
    calls = map(json.loads, counted.transcript.read_text().splitlines())
    shared = [call["shared_prefix_tokens"] for call in calls]
    assert shared == [0, 0, INPUT_TOKENS // 2, INPUT_TOKENS]
    assert counted.shared_prefix_tokens == sum(shared)
    assert counted.first_request_tokens == INPUT_TOKENS


@pytest.mark.slow
def test_every_labelled_run_is_kept_and_billed(model, evaluate, tmp_path, capsys):
    model.script({}, TASKS["python-notes"].reference)
    evaluate("--only", "python-notes", "--label", "first")
    evaluate("--only", "python-notes", "--label", "second", "--model-profile", "capable")
    assert ["max_tokens" in request.body for request in model.requests] == [True, False]
    assert main(["report", str(tmp_path), "--each"]) == 0
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "| first | gitea-agent | python-notes | no | 1 | 100 | 100 | 0 | 10 | 150 |",
        "| second | gitea-agent | python-notes | yes | 1 | 100 | 100 | 0 | 10 | 150 |",
    ]
    assert main(["report", str(tmp_path), "--labels", "second"]) == 0
    assert "| 1 of 1 |" in capsys.readouterr().out
    cached = results.read(tmp_path)[0].model_copy(update={"shared_prefix_tokens": 80})
    assert cached.billed_tokens == 20 + 8 + 50

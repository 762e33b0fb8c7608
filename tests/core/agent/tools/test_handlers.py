import pytest

from prefect_gitea import ArgumentError, Tier, Tool, Toolbox
from prefect_gitea.errors import UsageError
from prefect_gitea.safety.policy import Policy


def deploy(service: str, replicas: int = 1, json: bool = False) -> str:
    """Deploy a service."""
    return f"{service} x{replicas}"


def test_a_typed_function_is_a_tool():
    box = Toolbox("", deploy)
    properties = {
        "service": {"type": "string"},
        "replicas": {"type": "integer", "default": 1},
        "json": {"type": "boolean", "default": False},
    }
    parameters = {"type": "object", "properties": properties, "required": ["service"]}
    definition = {"name": "deploy", "description": "Deploy a service.", "parameters": parameters}
    assert box.definitions == [definition]
    assert box.tools == [{"type": "function", "function": definition}]
    assert box["deploy"].run({"service": "api", "replicas": "2"}) == "api x2"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "service: Field required"),
        ({"service": "a", "replicas": "many"}, "replicas: .*integer"),
        ({"service": "a", "size": 1}, "size: .*It takes service, replicas, json"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        Tool.of(deploy).run(arguments)


@pytest.mark.parametrize("by", ["function", "name", "tool", "box", "box's name"])
def test_a_handler_is_removed_at_any_depth_by_itself_or_its_name(by):
    inner = Toolbox("ops", tool := Tool.of(deploy))
    outer = Toolbox("", Toolbox("middle", inner))
    ways = {"function": deploy, "name": "deploy", "tool": tool, "box": inner, "box's name": "ops"}
    outer.remove(ways[by])
    assert outer.definitions == outer.tools == []
    with pytest.raises(ArgumentError, match="not registered"):
        outer.remove(ways[by])


@pytest.mark.parametrize("name", ["deploy", "ops.deploy", "x" * 65])
def test_a_taken_name_or_one_that_endpoints_refuse_cannot_be_registered(name):
    with pytest.raises(UsageError, match=name):
        Toolbox("", deploy).register(deploy, name=name)


@pytest.mark.parametrize(
    ("marks", "verdict"),
    [({}, "yes"), ({"destructive": True}, "no"), ({"destructive": True, "tier": Tier.SAFE}, "yes")],
)
def test_in_ci_a_tool_without_a_tier_is_denied_only_if_destructive(marks, verdict):
    box = Toolbox()
    assert box.register(deploy, **marks) is deploy
    assert Policy("ci").permission("deploy", box["deploy"].tier) == verdict

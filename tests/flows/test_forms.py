"""What the deployments' forms offer and accept."""

import jsonschema
import pytest

from prefect_gitea import Options
from prefect_gitea.deployments.definitions import FLOWS
from prefect_gitea.settings import Settings


@pytest.mark.parametrize("flow", [f for f in FLOWS if "repo" in f.parameters.properties])
def test_a_form_offers_only_what_applies_and_trims_names(flow):
    schema = flow.parameters.model_dump_for_openapi()
    [options] = (each for each in schema["definitions"].values() if each["title"] == "Options")
    assert not {"git_enable", "git_push", "strict"} & options["properties"].keys()
    assert "default" not in options["properties"]["timeout"]

    given = {"repo": "acme/api\n", "llm": " big", "options": {"git_push": True, "model": "m\n"}}
    given |= {number: 1 for number in ("pr", "issue") if number in schema["properties"]}
    jsonschema.validate(given, schema)
    read = flow.validate_parameters(given)
    settings = Settings(timeout=7).overlaid(read["options"])
    assert (read["repo"], read["llm"], settings.model, settings.timeout) == (
        "acme/api",
        "big",
        "m",
        7,
    )

    read = flow.validate_parameters(given | {"options": Options(max_steps=3)})
    assert read["options"].model_dump(exclude_unset=True) == {"max_steps": 3}

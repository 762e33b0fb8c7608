"""Turns each operation of the API description into an action with flat arguments."""

import json
import re
from typing import Any

from prefect_gitea.gitea.catalogue import FORMAT
from prefect_gitea.gitea.derive.corrections import correct
from prefect_gitea.gitea.derive.places import places
from prefect_gitea.safety.policy import Tier

_REPO = r"/repos/\{owner\}/\{repo\}"
_RULES = (
    # Reading these shows a credential, or what only an administrator may see.
    (r" /admin/|/(tokens?|secrets|hooks|oauth2|registration-token)\b", Tier.ESCALATION),
    (r"^GET |^POST /mark(down|up)|/file-contents$", Tier.SAFE),
    # Who may do what.
    (r"/(collaborators|teams|members|(gpg_)?keys|gpg_key_verify|emails)\b", Tier.ESCALATION),
    (r"_protections|/(user|orgs/\{org\})/blocks|/user/settings", Tier.ESCALATION),
    (r"/actions/(runners|variables|workflows)", Tier.ESCALATION),
    # The settings, name and existence of a repository or an organisation.
    (rf"({_REPO}|/orgs/\{{org\}})(/rename|/transfer.*)?$", Tier.ESCALATION),
    # Contents, refs and mirrors, which would get round `verify` and `protected`.
    (r"/(contents|diffpatch|merge-upstream|migrate)\b|mirror|/update$", Tier.ESCALATION),
    (r"^PATCH .*/branches/|^POST .*/tags$", Tier.ESCALATION),
    (r"^POST .*/releases$|^PATCH .*/releases/\{id\}$", Tier.ESCALATION),  # They create the tag.
    (r"^DELETE |/merge$|dismissals$", Tier.DANGEROUS),
)

Json = dict[str, Any]
CREDIT = "Derived from Gitea's API description. Copyright The Gitea Authors, MIT licence."
_FILES = re.compile(r"/(raw|media|archive)/\{|/(logs|zip)$")


def tier(method: str, path: str) -> Tier:
    found = (tier for rule, tier in _RULES if re.search(rule, f"{method} {path}"))
    return next(found, Tier.MODERATE)


def catalogue_text(description: Json) -> str:
    """JSON with one action a line, so that a new Gitea makes a readable diff."""
    actions = [
        correct(as_action(description, method.upper(), path, operation))
        for path, operations in description["paths"].items()
        for method, operation in operations.items()
    ]
    lines = [
        json.dumps(action | {"group": group, "verb": verb}, separators=(",", ":"))
        for action, (group, verb) in zip(actions, places(actions), strict=True)
    ]
    head = {"format": FORMAT, "gitea": description["info"]["version"], "credit": CREDIT}
    return json.dumps(head)[:-1] + ', "actions": [\n' + ",\n".join(lines) + "\n]}"


def as_action(description: Json, method: str, path: str, operation: Json) -> Json:
    properties: Json = {}
    required: list[str] = []
    query: list[str] = []
    body: dict[str, str] | None = None
    for parameter in sorted(operation.get("parameters", []), key=lambda p: p["in"] == "body"):
        if parameter["in"] == "body":
            schema = _schema(description, parameter["schema"])
            body = {}
            for field, kind in schema.get("properties", {}).items():
                name = f"other_{field}" if field in properties else field
                properties[name], body[name] = kind, field
                required += [name] * (field in schema.get("required", []))
        else:
            properties[parameter["name"]] = _schema(description, parameter)
            required += [parameter["name"]] * parameter.get("required", False)
            query += [parameter["name"]] * (parameter["in"] == "query")
    words = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", operation["operationId"])
    summary = " ".join((operation.get("summary") or words.replace("_", " ")).split())
    return {
        "name": re.sub(r"[^a-z0-9_]", "_", words.lower())[:60],
        "operation_id": operation["operationId"],
        "description": summary[0].upper() + summary[1:],
        "method": method,
        "path": path,
        "tier": tier(method, path),
        "parameters": {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        },
        "query": query,
        "body": body,
        **_reply(description, method, path, operation, paged="page" in query),
    }


def _resolved(description: Json, node: Json) -> Json:
    while "$ref" in node:
        _, section, name = node["$ref"].split("/")
        node = description[section].get(name, {})
    return node


def _schema(description: Json, node: Json) -> Json:
    node = _resolved(description, node)
    schema: Json = {key: node[key] for key in ("type", "enum", "minimum") if key in node}
    if text := " ".join(node.get("description", "").split()):
        schema["description"] = text
    if node.get("format") in ("date", "date-time"):
        schema["format"] = node["format"]
    for key in ("items", "additionalProperties"):
        if key in node:
            schema[key] = _schema(description, node[key])
    if "properties" in node:
        fields = {name: _schema(description, kind) for name, kind in node["properties"].items()}
        schema |= {"properties": fields, "additionalProperties": False}
        schema["required"] = node.get("required", [])
    return schema


def _reply(description: Json, method: str, path: str, operation: Json, paged: bool) -> Json:
    successes = {code: reply for code, reply in operation["responses"].items() if code < "300"}
    first = _resolved(description, next(iter(successes.values()), {}))
    schema = _resolved(description, first.get("schema", first))
    fields = schema.get("properties", {})
    arrays = [name for name, kind in fields.items() if kind.get("type") == "array"]
    if _FILES.search(path) and method == "GET":
        return {"reply": "text"}
    if operation.get("produces", [""])[0].startswith("text/"):
        return {"reply": "text"}
    if method == "GET" and list(successes) == ["204"]:
        return {"reply": "boolean"}
    if schema.get("type") == "array":
        return {"reply": "list"}
    if arrays and (paged or "total_count" in fields):
        return {"reply": "json", "items": arrays[0]}
    return {"reply": "json"}

"""Where Gitea's API description is wrong, silent or misleading about what Gitea does."""

import re
from typing import Any

Json = dict[str, Any]

# Gitea drops any other name without a word.
_HOOK_EVENTS = """create delete fork push issues issues_only issue_assign issue_label
issue_milestone issue_comment pull_request pull_request_only pull_request_assign pull_request_label
pull_request_milestone pull_request_comment pull_request_review pull_request_review_request
pull_request_sync wiki repository release package status workflow_run workflow_job"""
_TEXT = {"type": "string", "description": "The whole content, as plain text"}
_LABELS = {"items": {"type": ["string", "integer"]}, "description": "Label names or ids"}

# A pattern of action names, an argument, and what to add to its schema.
_ARGUMENTS: tuple[tuple[str, str, Json], ...] = (
    (r"repo_(create|update)_file|.*_wiki_page", "content", _TEXT),
    (r".*_attachment", "attachment", _TEXT),
    (r".*_attachment", "name", {"description": "The file's name, with its extension"}),
    (r".*_wiki_page.*", "pageName", {"description": "The page's title or sub_url"}),
    (r"issue_(create_issue|add_label|replace_labels)", "labels", _LABELS),
    (r"repo_(create|edit)_pull_request|repo_list_pull_requests", "labels", _LABELS),
    (r"issue_list_issues", "labels", {"description": "Label names, separated by commas"}),
    (r"issue_list_issues", "milestones", {"description": "Names or ids, separated by commas"}),
    (r"issue_(list|search)_issues", "type", {"enum": ["issues", "pulls", "all"]}),
    (r"issue_(list|search)_issues", "type", {"default": "issues"}),
    (r"notify_.*_thread", "id", {"type": "integer"}),
    (r"issue_.*_milestone", "id", {"type": ["integer", "string"]}),
    (r".*_edit_(issue|pull_request|milestone)", "state", {"enum": ["open", "closed"]}),
    (r".*_pull_review", "event", {"enum": ["COMMENT", "REQUEST_CHANGES", "APPROVED", "PENDING"]}),
    (r".*_(create|edit)_hook", "events", {"items": {"enum": _HOOK_EVENTS.split()}}),
    (r".*_create_hook", "active", {"default": True}),
    (r".*_issue_(blocking|dependencies)", "other_index", {"description": "The other issue"}),
    (r".*_issue_(blocking|dependencies)", "other_owner", {"description": "Default: owner"}),
    (r".*_issue_(blocking|dependencies)", "other_repo", {"description": "Default: repo"}),
    (r"admin_create_org", "other_username", {"description": "The new organization's name"}),
    (r"repo_get_contents_ext", "filepath", {"description": "A file or folder in the repository"}),
    (r"repo_merge_pull_request", "Do", {"description": "How to merge"}),
)
_REQUIRED = {
    r"repo_create_pull_request": ["head", "base", "title"],
    r"repo_create_status": ["state"],
    r"repo_create_wiki_page": ["title", "content"],
    r"repo_edit_wiki_page": ["content"],
    r"repo_submit_pull_review": ["event"],
    r"repo_update_topics": ["topics"],
    r"issue_create_milestone": ["title"],
    r"issue_(add_label|replace_labels)": ["labels"],
    r"issue_(create|remove)_issue_(blocking|dependencies)": ["other_index"],
    r"issue_(post|delete)_.*_reaction": ["content"],
    r".*_create_.*_attachment": ["name", "attachment"],
    r"render_markdown_raw": ["body"],
}
_DESCRIPTIONS = {
    "issue_create_comment": "Add a comment to an issue or pull request",
    "issue_create_issue": "Create an issue",
    "issue_edit_issue": "Edit, assign, close or reopen an issue",
    "issue_get_comments": "List all comments on an issue or pull request",
    "repo_create_pull_request": "Create a pull request. A title that starts with WIP: is a draft",
    "repo_edit_pull_request": "Edit, close or reopen a pull request",
    "repo_get_contents": "Get a file's text and sha, or the entries of a directory",
    "repo_get_contents_ext": "Get a file or directory with chosen metadata",
    "repo_get_contents_list": "List the files in the root directory",
    "repo_get_raw_file": "Read a file from a repository",
    "user_get_oauth2_application": "List the authenticated user's OAuth2 applications",
}
_REPLIES = {
    "get_user_settings": {"reply": "json"},
    "topic_search": {"reply": "json", "items": "topics"},
}
_NUMBERS = ("index", "runner_id", "artifact_id", "job_id", "run")


def correct(action: Json) -> Json:
    name, schema = action["name"], action["parameters"]
    properties = schema["properties"]
    action |= _REPLIES.get(name, {})
    if "items" in action and "page" not in properties:  # Runners and artifacts come in pages too.
        properties |= {"page": {"type": "integer"}, "limit": {"type": "integer"}}
        action["query"] += ["page", "limit"]
    if "content_base64" in properties:
        properties["content"] = properties.pop("content_base64")
        action["body"]["content"] = action["body"].pop("content_base64")
    if name == "repo_change_files":
        properties["files"]["items"]["properties"]["content"] = _TEXT
    if name == "render_markdown_raw":
        properties["body"] = _TEXT
    for number in properties.keys() & _NUMBERS:
        properties[number]["type"] = "integer"
    for pattern, argument, addition in _ARGUMENTS:
        if argument in properties and re.fullmatch(pattern, name):
            properties[argument] = properties[argument] | addition
    for pattern, needed in _REQUIRED.items():
        if re.fullmatch(pattern, name):
            schema["required"] = list(dict.fromkeys(schema["required"] + needed))
    return action | {"description": _DESCRIPTIONS.get(name, action["description"])}

"""Tool definitions, converted to the format of OpenAI's chat completions."""

from typing import Any

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")  # OpenAI, Anthropic and MCP


def normalize_tools(value: Any) -> list[dict[str, Any]]:
    """Return the definitions in a list, in `{"tools": [...]}`, or in one object.

    Raises:
        ValueError: If a definition is invalid. The message is a sentence for the user.
    """
    if isinstance(value, dict):
        value = value.get("tools", value.get("functions", [value]))
    if not isinstance(value, list) or not value:
        raise ValueError("the tools must be a non-empty list of definitions.")
    tools = [_normalize_tool(tool, number) for number, tool in enumerate(value, 1)]
    names = get_tool_names(tools)
    if repeated_names := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two tools are named '{repeated_names[0]}'; rename one.")
    return tools


def get_tool_names(tools: list[dict[str, Any]]) -> list[str]:
    """Return the names of normalised definitions."""
    return [tool["function"]["name"] for tool in tools]


def describe_tools(tools: list[dict[str, Any]]) -> str:
    """Return a line for each distinct tool, for a model that writes prompts; or ""."""
    functions = {tool["function"]["name"]: tool["function"] for tool in tools}
    lines = []
    for name, function in functions.items():
        arguments = ", ".join(function.get("parameters", {}).get("properties") or ())
        description = " ".join(str(function.get("description", "")).split())
        lines.append(f"- {name}({arguments}) {description}".rstrip())
    return "\n".join(["The model can call these tools:", *lines]) if lines else ""


def _normalize_tool(tool: Any, number: int) -> dict[str, Any]:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise ValueError(
            f'tool {number} has no name; write {{"name": ..., "description": ..., '
            '"parameters": {...}}.'
        )
    schema = next((function[key] for key in _SCHEMA_KEYS if function.get(key) is not None), None)
    if not isinstance(schema, dict | None):
        raise ValueError(f"the parameters of '{function['name']}' must be a JSON Schema object.")
    fields = {
        "name": function["name"],
        "description": function.get("description"),
        "parameters": schema,
        "strict": function.get("strict"),
    }
    return {"type": "function", "function": {k: v for k, v in fields.items() if v is not None}}

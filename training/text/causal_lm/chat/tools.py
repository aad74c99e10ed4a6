"""Tools and their calls, in the form that transformers documents: a call's arguments are an object, never text."""

from collections.abc import Mapping
from typing import Any

from stagetune.training.text.causal_lm.chat.fields import Fault, letting_go, parsed

_ARGUMENTS = ("arguments", "args", "input", "parameters")
_SCHEMA = ("parameters", "input_schema", "inputSchema")
_IDS = ("call_id", "id", "toolUseId")
_NULL_IS_A_VALUE = ("default", "const")


def _listed(value: object) -> list[Any]:
    value = parsed(value)
    return [parsed(it) for it in (value if isinstance(value, list) else [value]) if it]


def read_tools(value: object, name: str, padded: bool) -> list[dict[str, Any]]:
    return [_tool(it, name, padded) for given in _listed(value) for it in _unwrapped(given)]


def _unwrapped(tool: object) -> list[Any]:
    """Some vendors keep a tool, or a list of them, under one more key."""
    inner = [it for it in tool.values() if it is not None] if isinstance(tool, Mapping) else []
    if len(inner) == 1 and isinstance(inner[0], Mapping | list):
        return [it for given in _listed(inner[0]) for it in _unwrapped(given)]
    return [tool]


def _tool(given: object, name: str, padded: bool) -> dict[str, Any]:
    function = parsed(given.get("function") or given) if isinstance(given, Mapping) else None
    if not isinstance(function, Mapping) or not function.get("name"):
        raise Fault(f"{name} has {given!r:.60}", f"make it a list of JSON schemas with names; or, {letting_go(name)}")
    fields = {
        "parameters" if key in _SCHEMA else key: _schema(parsed(it)) if key in _SCHEMA else it
        for key, it in function.items()
        if key != "type"
    }
    return {"type": "function", "function": without_nulls(fields, () if padded else _NULL_IS_A_VALUE)}


def _schema(given: object) -> object:
    return given["json"] if isinstance(given, Mapping) and list(given) == ["json"] else given


def read_calls(value: object, padded: bool) -> list[dict[str, Any]]:
    """`padded` says that the record has been in a table, where each call has the others' arguments as null."""
    return [_call(it, padded) for it in _listed(value)]


def _call(given: object, padded: bool) -> dict[str, Any]:
    function = parsed(given.get("function") or given) if isinstance(given, Mapping) else None
    if not isinstance(given, Mapping) or not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise Fault(f"{given!r:.60} is not a tool call", "give each call a name and its arguments")
    key = next((key for key in _ARGUMENTS if function.get(key) is not None), None)
    known = (key, "name", "type", "function", "index", "status", *_IDS)
    if other := next((name for name, it in {**given, **function}.items() if name not in known and it), None):
        raise Fault(f"a call of {function['name']} has {other!r}, which is not read", "keep it under arguments")
    written = function[key] if key and function[key] != "" else {}
    if not isinstance(arguments := parsed(written), dict):
        cause = f"the arguments of a call of {function['name']} are not a JSON object: {written!r:.60}"
        raise Fault(cause, "correct them, or remove the record")
    if padded and not isinstance(written, str):
        arguments = without_nulls(arguments)
    identifier = next(({"id": given[name]} for name in _IDS if given.get(name)), {})
    return {**identifier, "type": "function", "function": {"name": function["name"], "arguments": arguments}}


def fit_calls(calls: list[dict[str, Any]], tools: list[dict[str, Any]]) -> None:
    """Undoes what a table does to arguments, as far as the tools' schemas tell: nulls of other tools, and 1.0 for 1."""
    schemas = {it["function"]["name"]: it["function"].get("parameters") for it in tools}
    for function in (call["function"] for call in calls):
        schema = schemas.get(function["name"])
        if isinstance(schema, Mapping) and isinstance(declared := schema.get("properties", {}), Mapping):
            function["arguments"] = {
                name: _as_declared(value, declared.get(name))
                for name, value in function["arguments"].items()
                if value is not None or name in declared
            }


def _as_declared(value: object, schema: object) -> object:
    is_integer = isinstance(schema, Mapping) and schema.get("type") == "integer"
    return int(value) if is_integer and isinstance(value, float) and value.is_integer() else value


def without_nulls(value: Any, but: tuple[str, ...] = ()) -> Any:
    if isinstance(value, Mapping):
        return {key: without_nulls(it, but) for key, it in value.items() if it is not None or key in but}
    return [without_nulls(it, but) for it in value] if isinstance(value, list) else value

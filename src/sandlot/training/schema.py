"""The JSON Schema of a settings file, for editors. It follows the settings classes, and their docstrings."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from sandlot.core.settings import Settings
from sandlot.core.spellings import DOTTED_THOUSANDS, NOTHING, NUMBER, SWITCHES, WHOLE
from sandlot.learning.optimizer_field import OPTIMIZERS
from sandlot.learning.registry import ALGORITHMS
from sandlot.simulation.policies import HEURISTIC
from sandlot.training.settings import DURATION, RunSettings

Schema = dict[str, Any]

_DRAFT = "http://json-schema.org/draft-07/schema#"  # the one that every editor reads
_REFERENCE = "#/definitions/{model}"
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
# A saved run names a class of the user's own, whose settings are not known here.
_OWN_CLASS: Schema = {"type": "object", "required": ["class"]}


def settings_schema() -> Schema:
    """Return the schema of a settings file, with the shorthands that Sandlot reads."""
    classes: list[type[Settings]] = [RunSettings, *ALGORITHMS.values()]
    _, whole = models_json_schema(
        [(cls, "validation") for cls in classes], ref_template=_REFERENCE, schema_generator=_Generator
    )
    definitions = whole["$defs"]
    _add_shorthands(definitions)
    about = {"title": "Sandlot settings", "description": "The settings of a run, for sandlot train --config."}
    return {"$schema": _DRAFT, **definitions.pop("RunSettings"), **about, "definitions": definitions}


def _add_shorthands(definitions: dict[str, Schema]) -> None:
    """Add the forms that validators read, of which the types of the fields say nothing."""
    run, schedule = definitions["RunSettings"]["properties"], definitions["Schedule"]
    algorithms = [*(_reference(cls.__name__) for cls in ALGORITHMS.values()), _OWN_CLASS]
    drivers = [*algorithms, {"type": "string", "examples": [HEURISTIC]}]
    _takes(run["algorithm"], *algorithms, *_words(ALGORITHMS), {"type": "null"})
    run["behaviors"] |= {"type": ["object", "null"], "additionalProperties": {"anyOf": drivers}}
    for section in ("world", "budgets", "init_behaviors"):
        run[section]["type"] = ["object", "null"]
    run["early_stopping"]["anyOf"] += _switch()
    run["time_limit"]["anyOf"].append({"type": "string", "pattern": f"^{_any_case(DURATION)}$"})

    noise = schedule["properties"]["lr_noise"]["anyOf"]
    noise.append(noise[0]["items"])
    del schedule["required"]  # a behaviour's schedule has its curve from the algorithm's
    definitions["Schedule"] = {"anyOf": [schedule, *schedule["properties"]["sched"]["anyOf"]]}

    optimizers = {name: _reference(cls.__name__) for name, cls in OPTIMIZERS.items()}
    by_name = {_one_of([name]): each for name, each in (optimizers | {"adameps": optimizers["adam"]}).items()}
    borders = {"type": "object", "patternProperties": by_name, "additionalProperties": False}
    for cls in ALGORITHMS.values():
        encoder = definitions[cls.__name__]["properties"]["encoder"]
        _takes(encoder, _reference("Encoder"), _OWN_CLASS)
        optimizer = definitions[cls.__name__]["properties"]["optimizer"]
        _takes(
            optimizer, *optimizers.values(), *_words(OPTIMIZERS), borders | {"maxProperties": 1}, _OWN_CLASS
        )


class _Generator(GenerateJsonSchema):
    """Widens each plain type to its spellings as text. Bounds apply to numbers only, patterns to text."""

    def int_schema(self, schema: Any) -> Schema:
        pattern = f"^(?!{DOTTED_THOUSANDS}$){WHOLE}$"
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": pattern}

    def float_schema(self, schema: Any) -> Schema:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": f"^{NUMBER}$"}

    def bool_schema(self, schema: Any) -> Schema:
        return {"anyOf": _switch()}

    def literal_schema(self, schema: Any) -> Schema:
        textual = all(isinstance(choice, str) for choice in schema["expected"])
        return {"anyOf": _words(schema["expected"])} if textual else super().literal_schema(schema)

    def nullable_schema(self, schema: Any) -> Schema:
        nothing = {"type": ["null", "string"], "pattern": _one_of(NOTHING)}
        return self.get_union_of_schemas([self.generate_inner(schema["schema"]), nothing])

    def tuple_schema(self, schema: Any) -> Schema:
        return _renamed(super().tuple_schema(schema), {"prefixItems": "items"})

    def generate_inner(self, schema: Any) -> Schema:
        # Behind a validator, pydantic leaves bounds under its own names, which JSON Schema would ignore.
        return _renamed(super().generate_inner(schema), _BOUNDS)

    def model_schema(self, schema: Any) -> Schema:
        result, descriptions = super().model_schema(schema), _descriptions(schema["cls"])
        for name in result["properties"].keys() & descriptions.keys():
            result["properties"][name]["description"] = descriptions[name]
        return result

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _descriptions(cls: type[Settings]) -> dict[str, str]:
    """Return the docstring of each field. Pydantic could too, but would parse our source at every start."""
    found = {}
    for base in (base for base in reversed(cls.__mro__) if issubclass(base, Settings)):
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = " ".join(text.split())
    return found


def _takes(field: Schema, *forms: Schema) -> None:
    """Let a field take these forms, in place of what its type says."""
    for key in field.keys() - {"default", "description"}:
        del field[key]
    field["anyOf"] = list(forms)


def _reference(name: str) -> Schema:
    return {"$ref": _REFERENCE.format(model=name)}


def _renamed(schema: Schema, names: dict[str, str]) -> Schema:
    return {names.get(key, key): value for key, value in schema.items()}


def _switch() -> list[Schema]:
    return [{"type": "boolean"}, {"type": "string", "pattern": _one_of(SWITCHES)}]


def _words(words: Iterable[str]) -> list[Schema]:
    """An editor completes from the list, and the pattern takes every other letter case."""
    return [{"enum": list(words)}, {"type": "string", "pattern": _one_of(words)}]


def _one_of(words: Iterable[str]) -> str:
    return f"^(?:{_any_case('|'.join(words))})$"


def _any_case(pattern: str) -> str:
    """JSON Schema's patterns have no flags. This one may have no letters in escapes or classes."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", pattern)

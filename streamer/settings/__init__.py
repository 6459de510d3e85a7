"""The configuration: a TOML file, overridden by `STREAMER_...` environment variables."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, ValidationError, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from streamer.errors import ConfigurationError
from streamer.model.spec import ModelSpec
from streamer.settings.http import HttpSettings
from streamer.settings.input import InputSettings, elements
from streamer.settings.kafka import KafkaSettings
from streamer.settings.model import ModelSettings
from streamer.settings.mqtt import MqttSettings
from streamer.settings.output import OutputSettings
from streamer.settings.reference import ReferenceSettings
from streamer.settings.schema_registry import SchemaRegistrySettings
from streamer.settings.section import TopicName, beside_config, config_folder
from streamer.settings.targets import TargetName, TargetSettings

MAX_TARGETS = 64


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STREAMER_", env_nested_delimiter="__", extra="forbid", hide_input_in_errors=True
    )

    name: TopicName
    input: InputSettings = InputSettings()
    model: ModelSettings = ModelSettings()
    targets: dict[TargetName, TargetSettings] = Field(default_factory=dict, max_length=MAX_TARGETS)
    output: OutputSettings = OutputSettings()
    kafka: KafkaSettings = KafkaSettings()
    mqtt: MqttSettings | None = None
    schema_registry: SchemaRegistrySettings | None = None
    reference: ReferenceSettings | None = None
    http: HttpSettings = HttpSettings()
    _lists: Mapping[str, int] | None = PrivateAttr(None)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @cached_property
    def spec(self) -> ModelSpec:
        """The model of a configuration that has one target."""
        if self.targets:
            raise TypeError("each target has its own model: use by_target[name].spec")
        features = tuple(each for name in self.input.features for each in elements(name, self._lists))
        return ModelSpec(features=features, **self.model.model_dump())

    @property
    def by_target(self) -> dict[str, "Settings"]:
        """For each `[targets.NAME]`, the configuration that would calibrate it alone; else `{"": self}`."""
        return self._single_targets or {"": self}

    @cached_property
    def _single_targets(self) -> dict[str, "Settings"]:
        return {name: self._only(name, target) for name, target in self.targets.items()}

    def _only(self, name: str, target: TargetSettings) -> "Settings":
        def given(*names: str) -> dict[str, Any]:
            return {name: getattr(target, name) for name in names if name in target.model_fields_set}

        # The true value is in the reference's records if there are any, and otherwise in the readings.
        truths = self.reference.input if self.reference else self.input
        truth: dict[str, Any] = {"target": truths.target if "target" in truths.model_fields_set else name}
        truth |= given("target", "target_std") | {"where": truths.where | target.where}
        sections: dict[str, Any] = {
            "targets": {},
            "input": self.input.model_copy(update=given("features") | ({} if self.reference else truth)),
            "model": self.model.model_copy(update=given(*ModelSettings.model_fields)),
            "output": self.output.model_copy(update=given("minimum")),
        }
        if self.reference:
            sections["reference"] = self.reference.model_copy(
                update={"input": truths.model_copy(update=truth)}
            )
        return self._changed(sections)

    def _changed(self, sections: dict[str, Any]) -> Self:
        settings = self.model_copy(update=sections)
        for cached in ("spec", "_single_targets"):
            vars(settings).pop(cached, None)
        return settings

    @property
    def lists(self) -> Mapping[str, int] | None:
        """The length of each feature that is a list; None until the schema is settled."""
        return self._lists

    def with_lists(self, lengths: Mapping[str, int] | None) -> Self:
        settings = self._changed({})
        settings._lists = lengths
        try:
            settings._check_models()
        except ValueError as error:
            raise ConfigurationError(f"input.features holds lists of lengths {lengths}, so {error}") from None
        return settings

    def with_features(self, stored: Sequence[str]) -> Self:
        """With the lists that a stored model's features show."""
        return self.with_lists(self.lists_in(stored))

    def lists_in(self, stored: Sequence[str]) -> dict[str, int]:
        """The lengths of the lists that these names, such as `x[0]` and `x[1]`, were spelled out from."""
        features = [name for single in self.by_target.values() for name in single.input.features]
        lists = [name for name in features if name not in stored and f"{name}[0]" in stored]
        return {name: sum(f"{name}[{at}]" in stored for at in range(len(stored))) for name in lists}

    @property
    def routed(self) -> bool:
        """Whether the worker must first put its input in order, in `<name>.events`."""
        several_topics = not isinstance(self.kafka.input_topic, str)
        return self.input.key is not None or self.reference is not None or several_topics

    @model_validator(mode="after")
    def _check_across_sections(self) -> Self:
        self._check_models()
        singles = self.by_target.values()
        for single in singles:
            if single.input.target in single.input.features and not (self.targets and self.reference):
                raise ValueError(f"{single.input.target} is both the target and a feature")
        quantities = [name for single in singles for name in (*single.input.features, single.input.target)]
        sections = {
            "input": self.input,
            "output": self.output,
            "reference.input": self.reference and self.reference.input,
        }
        for name, section in sections.items():
            if section and section.format != "json" and not self.schema_registry:
                raise ValueError(f'{name}.format = "{section.format}" needs a [schema_registry] with its url')
        self.input.check_ranges("input", quantities)
        if self.reference:
            self.reference.stays(self.input.zone)
            truths = [single.reference.input.target for single in singles if single.reference]
            self.reference.input.check_ranges("reference.input", truths)
        return self

    def _check_models(self) -> None:
        for name, single in self.by_target.items():
            try:
                _ = single.spec
            except ValueError as error:
                raise ValueError(f"targets.{name}: {error}" if name else error) from None


def load_settings(path: Path) -> Settings:
    # Only names with a section are ours for certain: Kubernetes sets STREAMER_PORT for a service.
    for name in os.environ:
        section, nested, _ = name.lower().removeprefix("streamer_").partition("__")
        if name.lower().startswith("streamer_") and nested and section not in Settings.model_fields:
            raise ConfigurationError(f"{name}: unknown setting")
    folder = config_folder.set(path.parent)
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        # BaseSettings would take these for its own options.
        if reserved := [name for name in table if name.startswith("_")]:
            raise ConfigurationError(f"{path}: {reserved[0]}: unknown setting")
        reference = table.get("reference")
        if isinstance(reference, dict) and isinstance(reference.get("sites"), str):
            reference["sites"] = beside_config(reference["sites"])
        return Settings(**table)
    except OSError as error:
        raise ConfigurationError(f"cannot read {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ConfigurationError(f"{path} is not valid TOML: {error}") from None
    except SettingsError as error:
        raise ConfigurationError(f"{error}: write a list or table in a STREAMER_ variable as JSON") from None
    except ValidationError as error:
        raise ConfigurationError(f"{path}: {_explain(error)}") from None
    finally:
        config_folder.reset(folder)


def _explain(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        message = problem["msg"].removeprefix("Value error, ")
        message = "unknown setting" if problem["type"] == "extra_forbidden" else message
        if problem["type"] == "model_type":
            example = (
                '{ std = 0.1, per = "30d" }' if problem["loc"][-1:] == ("drift",) else "{ name = value }"
            )
            message = f"write a table, such as {example}"
        place = ".".join(map(str, problem["loc"]))
        problems.append(f"{place}: {message}" if place else message)
    return "; ".join(problems)

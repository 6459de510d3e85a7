"""The configuration: a TOML file, overridden by `STREAMER_...` environment variables."""

import logging
import os
import tomllib
from collections.abc import Mapping, Sequence
from datetime import UTC
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import PrivateAttr, ValidationError, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from streamer.errors import ConfigurationError
from streamer.model.spec import ModelSpec
from streamer.settings.http import HttpSettings
from streamer.settings.input import InputSettings, elements
from streamer.settings.kafka import KafkaSettings
from streamer.settings.model import ModelSettings
from streamer.settings.mqtt import MqttSettings
from streamer.settings.reference import ReferenceSettings
from streamer.settings.schema_registry import SchemaRegistrySettings
from streamer.settings.section import TopicName

log = logging.getLogger(__name__)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STREAMER_", env_nested_delimiter="__", extra="forbid", hide_input_in_errors=True
    )

    name: TopicName
    input: InputSettings = InputSettings()
    model: ModelSettings = ModelSettings()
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
        features = tuple(each for name in self.input.features for each in elements(name, self._lists))
        return ModelSpec(features=features, **self.model.model_dump())

    @property
    def lists(self) -> Mapping[str, int] | None:
        """The length of each feature that is a list; None until state or input has shown which are."""
        return self._lists

    def with_lists(self, lengths: Mapping[str, int] | None) -> Self:
        settings = self.model_copy()
        settings._lists = lengths
        vars(settings).pop("spec", None)
        try:
            _ = settings.spec
        except ValueError as error:
            raise ConfigurationError(f"input.features holds lists of lengths {lengths}, so {error}") from None
        return settings

    def with_features(self, stored: Sequence[str]) -> Self:
        """With the lists that a stored model's features show."""
        lists = [name for name in self.input.features if name not in stored and f"{name}[0]" in stored]
        return self.with_lists(
            {name: sum(f"{name}[{at}]" in stored for at in range(len(stored))) for name in lists}
        )

    @property
    def routed(self) -> bool:
        """Whether the worker must first put its input in order, in `<name>.events`."""
        return self.input.key is not None or self.reference is not None

    @model_validator(mode="after")
    def _check_across_sections(self) -> Self:
        _ = self.spec
        if self.reference:
            self.reference.stays(self.input.zone)
            if self.input.zone is not UTC and "timezone" not in self.reference.input.model_fields_set:
                log.warning(
                    "input.timezone is %s, but reference times with no offset are read as UTC: "
                    "set reference.input.timezone to say which is meant",
                    self.input.timezone,
                )
        return self


def load_settings(path: Path) -> Settings:
    # Only names with a section are ours for certain: Kubernetes sets STREAMER_PORT for a service.
    for name in os.environ:
        section, nested, _ = name.lower().removeprefix("streamer_").partition("__")
        if name.lower().startswith("streamer_") and nested and section not in Settings.model_fields:
            raise ConfigurationError(f"{name}: unknown setting")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        # BaseSettings would take these for its own options.
        if reserved := [name for name in table if name.startswith("_")]:
            raise ConfigurationError(f"{path}: {reserved[0]}: unknown setting")
        reference = table.get("reference")
        if isinstance(reference, dict) and isinstance(reference.get("sites"), str):
            reference["sites"] = str(path.parent / reference["sites"])
        return Settings(**table)
    except OSError as error:
        raise ConfigurationError(f"cannot read {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ConfigurationError(f"{path} is not valid TOML: {error}") from None
    except SettingsError as error:
        raise ConfigurationError(f"{error}: write a list or table in a STREAMER_ variable as JSON") from None
    except ValidationError as error:
        raise ConfigurationError(f"{path}: {_explain(error)}") from None


def _explain(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        message = problem["msg"].removeprefix("Value error, ")
        message = "unknown setting" if problem["type"] == "extra_forbidden" else message
        place = ".".join(map(str, problem["loc"]))
        problems.append(f"{place}: {message}" if place else message)
    return "; ".join(problems)

"""How a value is shown: its unit, its colour, and the words that stand in for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from grafana_foundation_sdk.builders.dashboard import FieldColor, ThresholdsConfig
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import (
    DashboardSpecialValueMapOptions,
    DynamicConfigValue,
    FieldColorModeId,
    SpecialValueMap,
    SpecialValueMatch,
    Threshold,
    ThresholdsMode,
    ValueMap,
    ValueMapping,
    ValueMappingResult,
)

# Grafana's name for the colour of ordinary text.
PLAIN = "text"
# As a background, that colour would be the loudest.
GREY = "#808080"


@dataclass(frozen=True)
class Word:
    text: str
    color: str = PLAIN


NOT_KNOWN = Word("Not known", GREY)


@dataclass(frozen=True)
class Style:
    unit: str = units.Short
    decimals: int | None = None
    color: str = PLAIN
    # The colour from each value upwards.
    limits: Mapping[float, str] = field(default_factory=dict)
    words: Mapping[int, Word] = field(default_factory=dict)
    if_absent: Word = NOT_KNOWN
    # A share or a percentile of no records is NaN.
    if_nan: Word = Word("Idle")

    def mappings(self) -> list[ValueMapping]:
        def result(word: Word) -> ValueMappingResult:
            return ValueMappingResult(text=word.text, color=word.color)

        # Without a mapping, Grafana gives a missing value the lowest threshold's colour, often green.
        special = {SpecialValueMatch.NULL: self.if_absent, SpecialValueMatch.NA_N: self.if_nan}
        mappings: list[ValueMapping] = [
            SpecialValueMap(DashboardSpecialValueMapOptions(match, result(word)))
            for match, word in special.items()
        ]
        if self.words:
            mappings.append(ValueMap({str(value): result(word) for value, word in self.words.items()}))
        return mappings

    def properties(self) -> list[DynamicConfigValue]:
        """The whole style, for an override."""
        values = {
            "unit": self.unit,
            "decimals": self.decimals,
            "thresholds": thresholds(self.color, self.limits).build(),
            "mappings": self.mappings(),
        }
        return [DynamicConfigValue(key, value) for key, value in values.items() if value is not None]


def none_is_good(color: str, words: Mapping[int, Word] | None = None) -> Style:
    # `increase` estimates, so one event can come out a little below 1.
    return Style(units.NoUnit, decimals=0, color="green", limits={0.5: color}, words=words or {})


def thresholds(base: str, limits: Mapping[float, str]) -> ThresholdsConfig:
    steps = [Threshold(None, base), *(Threshold(value, color) for value, color in limits.items())]
    return ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps)


def by_thresholds() -> FieldColor:
    return FieldColor().mode(FieldColorModeId.THRESHOLDS)


def fixed_color(color: str) -> list[DynamicConfigValue]:
    return [DynamicConfigValue("color", FieldColor().mode(FieldColorModeId.FIXED).fixed_color(color).build())]

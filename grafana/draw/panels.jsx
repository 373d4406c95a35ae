// Draws a dashboard with Grafana's own transformations and components, for tests/system/pictures.py.

import "uplot/dist/uPlot.min.css";

// The packages' ES modules lack some exports, and React must be the one copy that they load.
const React = require("react");
const { createRoot } = require("react-dom/client");
const { lastValueFrom } = require("rxjs");
const data = require("@grafana/data");
const ui = require("@grafana/ui");

const COLUMNS = 24;
const ROW_HEIGHT = 38;
const GAP = 8;
const STANDARD_OPTIONS = ["unit", "min", "max", "decimals", "noValue", "color", "mappings", "thresholds", "links"];
const theme = data.createTheme({ colors: { mode: "dark" } });

// Grafana's server application fills this registry, and the one in `optionsOf`.
data.standardTransformersRegistry.setInit(() => {
  const byId = new Map(Object.values(data.standardTransformers).map((each) => [each.id, each]));
  return [...byId].map(([id, transformation]) => ({ id, name: id, transformation }));
});

/** @param {any} fieldConfig */
function optionsOf({ defaults, overrides }) {
  const overridden = overrides.flatMap(({ properties }) => properties.map(({ id }) => id));
  const custom = Object.keys(defaults.custom ?? {}).map((name) => `custom.${name}`);
  const options = [...new Set([...STANDARD_OPTIONS, ...custom, ...overridden])].map((id) => ({
    id,
    name: id,
    path: id.replace("custom.", ""),
    isCustom: id.startsWith("custom."),
    process: (value) => value,
    shouldApply: (field) => field.type !== "time",
  }));
  return new data.FieldConfigOptionsRegistry(() => options);
}

/** The panel with its frames, transformed and styled. @param {any} panel @param {any[]} answers */
async function prepare(panel, answers) {
  const fieldConfig = JSON.parse(JSON.stringify(panel.fieldConfig), (key, value) =>
    key === "steps" ? [{ ...value[0], value: -Infinity }, ...value.slice(1)] : value,
  );
  if (panel.type === "timeseries") {
    fieldConfig.defaults.custom = { drawStyle: "line", lineWidth: 1, ...fieldConfig.defaults.custom };
  }
  const transformed = data.transformDataFrame(panel.transformations ?? [], answers.map(data.createDataFrame));
  const context = { fieldConfig, theme, timeZone: "utc", replaceVariables: (text) => text };
  const fieldConfigRegistry = optionsOf(fieldConfig);
  const frames = data.applyFieldOverrides({ ...context, fieldConfigRegistry, data: await lastValueFrom(transformed) });
  return { ...panel, context, frames };
}

/** @param {{panel: any, width: number, height: number}} props */
function Stat({ panel: { context, frames, options }, width, height }) {
  const values = data.getFieldDisplayValues({ ...context, data: frames, reduceOptions: options.reduceOptions });
  const look = { theme, colorMode: options.colorMode, textMode: options.textMode, text: options.text };
  return (
    <ui.VizRepeater
      {...{ width, height, source: frames, renderCounter: 0, itemSpacing: 3, autoGrid: true }}
      orientation={options.orientation}
      getValues={() => values}
      getAlignmentFactors={data.getDisplayValueAlignmentFactors}
      renderValue={(cell) => <ui.BigValue {...cell} {...look} value={cell.value.display} graphMode="none" />}
    />
  );
}

/** @param {{panel: any, range: any, width: number, height: number}} props */
function Body({ panel, range, width, height }) {
  const { type, frames, options, fieldConfig } = panel;
  const note = (text) => <div style={{ height, display: "grid", placeItems: "center", opacity: 0.65 }}>{text}</div>;
  if (type === "stat") return <Stat {...{ panel, width, height }} />;
  if (type === "heatmap") return note("Grafana's packages have no heatmap");
  if (!frames.length) return note(fieldConfig.defaults.noValue ?? "No data");
  if (type === "table") return <ui.Table {...{ width, height }} data={frames[0]} initialSortBy={options?.sortBy} />;
  return <ui.TimeSeries {...{ frames, width, height }} timeRange={range} timeZone="utc" legend={options.legend} />;
}

/** @param {{panel: any, range: any}} props */
function Placed({ panel, range }) {
  const { x, y, w, h } = panel.gridPos;
  const columnWidth = (innerWidth - GAP) / COLUMNS;
  const size = { width: w * columnWidth - GAP, height: h * ROW_HEIGHT - GAP };
  return (
    <div style={{ position: "absolute", left: GAP + x * columnWidth, top: y * ROW_HEIGHT }}>
      {panel.type === "row" ? (
        <h5 style={{ margin: GAP }}>{panel.title}</h5>
      ) : (
        <ui.PanelChrome {...size} title={panel.title} description={panel.description}>
          {(width, height) => <Body {...{ panel, range, width, height }} />}
        </ui.PanelChrome>
      )}
    </div>
  );
}

/** @param {{panels: any[], answers: Record<string, any[]>, fromMs: number, toMs: number}} drawing */
window.draw = async ({ panels, answers, fromMs, toMs }) => {
  const times = { from: data.dateTime(fromMs), to: data.dateTime(toMs) };
  const ready = await Promise.all(panels.map((panel) => (panel.targets ? prepare(panel, answers[panel.id]) : panel)));
  createRoot(document.body.appendChild(document.createElement("div"))).render(
    <data.ThemeContext.Provider value={theme}>
      <ui.GlobalStyles />
      {ready.map((panel) => (
        <Placed key={panel.id} panel={panel} range={{ ...times, raw: times }} />
      ))}
    </data.ThemeContext.Provider>,
  );
};

// The bar charts of the Overview and Reports screens.
import uPlot from "../vendor/uplot/uPlot.esm.js";

const INTEGER_TICK_INCREMENTS = [0, 1, 2, 3, 4, 5, 6, 7, 8].flatMap((power) => [1, 2, 5].map((unit) => unit * 10 ** power));

function mountChart(container) {
  const { starts: bucketStarts, zone: timeZone, ...countsByFigure } = JSON.parse(container.dataset.traffic);
  const figures = JSON.parse(container.dataset.series); // each is a label, a figure and a colour
  const bucketSeconds = bucketStarts[1] - bucketStarts[0];
  const dayFormatOptions = { month: "short", day: "numeric", timeZone: timeZone ?? undefined };
  const tickFormat = new Intl.DateTimeFormat(undefined, timeZone ? dayFormatOptions : { hour: "numeric", minute: "2-digit" });
  const formatTick = (seconds) => tickFormat.format(seconds * 1000);
  const sumCounts = (counts) => counts.reduce((sum, count) => sum + count, 0);
  const getChartSize = () => ({ width: container.clientWidth, height: 220 });

  // A canvas cannot parse `light-dark()`, so the colour is resolved through the computed style.
  function resolveColour(cssVariable) {
    container.style.color = `var(${cssVariable})`;
    return getComputedStyle(container).color;
  }

  // The bars of one bucket stand side by side, because a message can count toward several figures.
  function buildBarSeries([name, figure, cssVariable], position) {
    const counts = countsByFigure[figure];
    const barSeconds = (bucketSeconds * 0.8) / figures.length;
    const layout = {
      x0: { unit: 1, values: () => bucketStarts.map((start) => start - bucketSeconds * 0.4 + position * barSeconds) },
      size: { unit: 1, values: () => [barSeconds] },
    };
    return {
      label: name,
      fill: resolveColour(cssVariable),
      width: 0,
      paths: uPlot.paths.bars({ disp: layout }),
      points: { show: false },
      value: (_chart, _height, _series, index) => (index === null ? sumCounts(counts) : counts[index]).toLocaleString(),
    };
  }

  function createChart() {
    const axis = { stroke: resolveColour("--muted"), font: `12px ${getComputedStyle(container).fontFamily}`, ticks: { show: false } };
    const getTickPositions = () => {
      const stride = Math.ceil(bucketStarts.length / Math.max(1, Math.floor(container.clientWidth / 95)));
      return bucketStarts.filter((_start, index) => index % stride === 0);
    };
    const options = {
      ...getChartSize(),
      cursor: { y: false, points: { show: false }, drag: { x: false, y: false } },
      legend: { markers: { width: 0 } },
      scales: {
        x: { time: false, range: (_chart, first, last) => [first - bucketSeconds / 2, last + bucketSeconds / 2] },
        y: { range: (_chart, _min, max) => [0, Math.max(max, 4) * 1.1] },
      },
      axes: [
        { ...axis, size: 32, grid: { show: false }, splits: getTickPositions, values: (_chart, ticks) => ticks.map(formatTick) },
        { ...axis, size: 56, incrs: INTEGER_TICK_INCREMENTS, grid: { stroke: resolveColour("--line"), width: 1 } },
      ],
      series: [
        { label: timeZone ? "Day" : "Hour", value: (_chart, seconds) => (seconds === null ? "Total" : formatTick(seconds)) },
        ...figures.map(buildBarSeries),
      ],
    };
    return new uPlot(options, [bucketStarts, ...figures.map(([, figure]) => countsByFigure[figure])], container);
  }

  let chart = createChart();
  new ResizeObserver(() => chart.setSize(getChartSize())).observe(container);
  document.addEventListener("themechange", () => {
    chart.destroy();
    chart = createChart();
  });
}

document.querySelectorAll("[data-traffic]").forEach(mountChart);

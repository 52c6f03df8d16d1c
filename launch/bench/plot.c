#include "launch/bench/plot.h"
#include "base/printable.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 520, LEFT = 68, RIGHT = WIDTH - 24, TOP = 62, BOTTOM = 290, LINE = 20, LEGEND_COLUMN = 150 };
enum { BAR_LEFT = 210, BAR_STEP = 26, BAR_HEIGHT = 18, LEAST_TICK_GAP = 22 };

/* The colours stay apart for colour-blind readers. */
static const char style[] =
    "<style>.plot{font:12px system-ui,sans-serif;color:#1f2328}.plot .paper{fill:#fff}.plot text{fill:currentColor}"
    ".plot .title{font-size:14px;font-weight:600}.plot .grid{stroke:currentColor;opacity:.15}"
    ".plot .line{fill:none;stroke:currentColor;stroke-width:2}.plot .mark{fill:currentColor}"
    ".plot .hollow{fill:none;stroke:currentColor;stroke-width:1.2}.plot .shared{opacity:.35}"
    ".plot .ideal{fill:none;stroke:currentColor;stroke-dasharray:5 4;opacity:.6}"
    ".plot .s0{color:#0072b2}.plot .s1{color:#d55e00}.plot .s2{color:#009e73}.plot .s3{color:#cc79a7}"
    ".plot .p0{fill:#5b7fa6}.plot .p1{fill:#e0a030}.plot .p2{fill:#b4bcc6}"
    "@media(prefers-color-scheme:dark){.plot{color:#e6edf3}.plot .paper{fill:#0d1117}"
    ".plot .s0{color:#56b4e9}.plot .s1{color:#e69f00}}</style>\n";

/* A mesh's series is the axis that it grows along. */
enum { DATA, TENSOR, PIPELINE, MIXED, SERIES, ONE_RANK = SERIES };

static int series_of(bd_grid g) {
  const int ranks = bd_grid_ranks(g);
  return ranks == 1 ? ONE_RANK : g.dp == ranks ? DATA : g.tp == ranks ? TENSOR : g.pp == ranks ? PIPELINE : MIXED;
}

typedef struct {
  double value, low, high, predicted, ideal;
} point;

typedef struct {
  bd_buffer *out;
  const bd_figures *first, *end;
  point (*point_of)(const bd_figures *f, const bd_figures *first);
  double most_ranks, top;
  int legend_items;
} chart;

static chart chart_of(bd_buffer *out, const bd_report *report, const bd_figures *first) {
  return (chart){.out = out, .first = first, .end = bd_figures_begin(report) + bd_figures_count(report)};
}

/* The next figures for the chart's work, or NULL. */
static const bd_figures *next(const chart *c, const bd_figures *f) {
  while (++f < c->end)
    if (bd_same_work(f, c->first)) return f;
  return NULL;
}

void bd_append_escaped(bd_buffer *out, const char *text) {
  const bd_printable_text line = bd_printable(text);
  for (const char *c = line.text; *c; c++) bd_buffer_printf(out, strchr("<>&\"", *c) ? "&#%d;" : "%c", *c);
}

static void draw_text(bd_buffer *out, double x, double y, const char *anchor, const char *text) {
  bd_buffer_printf(out, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\">%s</text>\n", x, y, anchor, text);
}

static void draw_line(bd_buffer *out, const char *class, double x0, double y0, double x1, double y1) {
  bd_buffer_printf(out, "<path class=\"%s\" d=\"M%.1f %.1fL%.1f %.1f\"/>\n", class, x0, y0, x1, y1);
}

static void draw_marker(bd_buffer *out, int series, const char *class, double x, double y, double scale) {
  static const char *const circle = "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0";
  const char *const outlines[] = {circle, "M-3.5-3.5h7v7h-7z", "M0-5l4.8 8.4h-9.6z", "M0-5l5 5-5 5-5-5z", circle};
  bd_buffer_printf(out, "<path class=\"%s s%d\" transform=\"translate(%.1f %.1f) scale(%g)\" d=\"%s\"/>\n", class,
                   series, x, y, scale, outlines[series]);
}

/* Wraps a drawing, now that its height is known, and frees it. */
static void finish(bd_buffer *out, bd_buffer *body, const bd_report *report, const bd_figures *first, const char *title,
                   int height) {
  bd_buffer_printf(out,
                   "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"plot\" role=\"img\" width=\"%d\" height=\"%d\" "
                   "viewBox=\"0 0 %d %d\">\n%s<rect class=\"paper\" width=\"100%%\" height=\"100%%\"/>\n",
                   WIDTH, height, WIDTH, height, style);
  bd_buffer_printf(out, "<text class=\"title\" x=\"12\" y=\"22\">%s, %s %s</text>\n<text x=\"12\" y=\"40\">", title,
                   bd_shape_label(first->shape).text, bd_scaling_meaning(first->scaling));
  bd_append_escaped(out, report->model);
  bd_buffer_printf(out, ", %s, %s</text>\n", report->device, report->dtype);
  bd_buffer_append(out, body->data, body->size);
  bd_buffer_printf(out, "</svg>\n");
  out->failed |= body->failed;
  bd_buffer_free(body);
}

typedef struct {
  double x, y;
} spot;

/* Writes the label, and gives the place for its symbol. */
static spot add_to_legend(chart *c, double top, const char *label) {
  const int item = c->legend_items++, row = item / 3;
  const spot symbol = {LEFT + 8 + item % 3 * LEGEND_COLUMN, top + row * LINE};
  draw_text(c->out, symbol.x + 14, symbol.y + 4, "start", label);
  return symbol;
}

static double x_of(const chart *c, const bd_figures *f) {
  const double least = bd_grid_ranks(c->first->grid), margin = 24;
  const double share = c->most_ranks > least ? (bd_grid_ranks(f->grid) - least) / (c->most_ranks - least) : 0.5;
  return LEFT + margin + share * (RIGHT - LEFT - 2 * margin);
}

static double y_of(const chart *c, double value) { return BOTTOM - value / c->top * (BOTTOM - TOP); }

/* The vertical axis starts at zero, and has steps of 1, 2 or 5 times a power of ten. */
static void draw_axes(chart *c, const char *unit) {
  double highest = 0, longest_whisker = 0;
  for (const bd_figures *f = c->first; f; f = next(c, f)) {
    const point p = c->point_of(f, c->first);
    highest = fmax(fmax(highest, p.value), fmax(p.ideal, p.predicted));
    longest_whisker = fmax(longest_whisker, p.high);
    c->most_ranks = bd_grid_ranks(f->grid);
  }
  highest = fmax(highest, fmin(longest_whisker, 1.5 * highest)); /* one stall must not flatten the curves */
  const double power = pow(10, floor(log10(highest / 6))), rough = highest / 6 / power;
  const double step = power * (rough <= 2 ? 2 : rough <= 5 ? 5 : 10);
  const int steps = (int)ceil(highest / step);
  c->top = steps * step;
  bd_label tick;
  for (int i = 0; i <= steps; i++) {
    const double value = i * step, scale = !i || c->top < 2e3 ? 1 : c->top < 2e6 ? 1e3 : 1e6;
    snprintf(tick.text, sizeof tick.text, "%g%s", value / scale, scale == 1 ? "" : scale == 1e3 ? "k" : "M");
    draw_line(c->out, "grid", LEFT, y_of(c, value), RIGHT, y_of(c, value));
    draw_text(c->out, LEFT - 8, y_of(c, value) + 4, "end", tick.text);
  }
  double last = 0;
  for (const bd_figures *f = c->first; f; f = next(c, f)) {
    if (x_of(c, f) - last < LEAST_TICK_GAP) continue;
    last = x_of(c, f);
    snprintf(tick.text, sizeof tick.text, "%d", bd_grid_ranks(f->grid));
    draw_line(c->out, "grid", last, TOP, last, BOTTOM + 4);
    draw_text(c->out, last, BOTTOM + 18, "middle", tick.text);
  }
  draw_text(c->out, (LEFT + RIGHT) / 2.0, BOTTOM + 36, "middle", "ranks");
  bd_buffer_printf(c->out, "<text transform=\"translate(18 %d) rotate(-90)\" text-anchor=\"middle\">%s</text>\n",
                   (TOP + BOTTOM) / 2, unit);
}

static void draw_curves(const chart *c) {
  for (int series = 0; series < MIXED; series++) {
    bd_buffer_printf(c->out, "<polyline class=\"line s%d\" points=\"", series);
    for (const bd_figures *f = c->first; f; f = next(c, f))
      if (!f->shared && (series_of(f->grid) == series || series_of(f->grid) == ONE_RANK))
        bd_buffer_printf(c->out, "%.1f,%.1f ", x_of(c, f), y_of(c, c->point_of(f, c->first).value));
    bd_buffer_printf(c->out, "\"/>\n");
  }
  bd_buffer_printf(c->out, "<polyline class=\"ideal\" points=\"");
  for (const bd_figures *f = c->first; f; f = next(c, f))
    bd_buffer_printf(c->out, "%.1f,%.1f ", x_of(c, f), y_of(c, c->point_of(f, c->first).ideal));
  bd_buffer_printf(c->out, "\"/>\n");
}

static void draw_points(const chart *c) {
  for (const bd_figures *f = c->first; f; f = next(c, f)) {
    const point p = c->point_of(f, c->first);
    const int series = series_of(f->grid);
    const double x = x_of(c, f);
    bd_buffer_printf(c->out, "<g class=\"s%d%s\"><title>%s: %.6g</title>\n", series, f->shared ? " shared" : "",
                     bd_grid_label(f->grid).text, p.value);
    draw_line(c->out, "hollow", x, y_of(c, p.low), x, y_of(c, fmin(p.high, c->top)));
    if (p.high > c->top) bd_buffer_printf(c->out, "<path class=\"hollow\" d=\"M%.1f %dm-3 5l3-5 3 5\"/>\n", x, TOP);
    draw_marker(c->out, series, "mark", x, y_of(c, p.value), 1);
    draw_marker(c->out, series, "hollow", x + 13, y_of(c, p.predicted), 0.9);
    bd_buffer_printf(c->out, "</g>\n");
  }
}

/* Gives the height of the plot. */
static int draw_legend(chart *c) {
  static const char *const names[SERIES] = {"data parallel", "tensor parallel", "pipeline", "mixed"};
  const int top = BOTTOM + 58;
  unsigned seen = 0;
  bool shared = false;
  for (const bd_figures *f = c->first; f; f = next(c, f)) {
    const int series = series_of(f->grid);
    shared |= f->shared;
    if (series == ONE_RANK || seen >> series & 1) continue;
    seen |= 1U << series;
    const spot s = add_to_legend(c, top, f->grid.alone ? "tensor, no collectives" : names[series]);
    draw_marker(c->out, series, "mark", s.x, s.y, 1);
  }
  spot s = add_to_legend(c, top, "ideal");
  draw_line(c->out, "ideal", s.x - 8, s.y, s.x + 8, s.y);
  s = add_to_legend(c, top, "predicted");
  draw_marker(c->out, ONE_RANK, "hollow", s.x, s.y, 0.9);
  if (shared) {
    s = add_to_legend(c, top, "shared core or GPU");
    draw_marker(c->out, ONE_RANK, "mark shared", s.x, s.y, 1);
  }
  return (int)s.y + LINE;
}

static void plot_against_ranks(bd_buffer *out, const bd_report *report, const bd_figures *first, const char *title,
                               const char *unit, point (*point_of)(const bd_figures *, const bd_figures *)) {
  bd_buffer body = {0};
  chart c = chart_of(&body, report, first);
  c.point_of = point_of;
  draw_axes(&c, unit);
  draw_curves(&c);
  draw_points(&c);
  finish(out, &body, report, first, title, draw_legend(&c));
}

static double growth(const bd_figures *f, const bd_figures *first) {
  return (double)bd_grid_ranks(f->grid) / bd_grid_ranks(first->grid);
}

static point rate_point(const bd_figures *f, const bd_figures *first) {
  return (point){f->rate, f->lowest_rate, f->highest_rate, f->predicted_rate, first->rate * growth(f, first)};
}

static point latency_point(const bd_figures *f, const bd_figures *first) {
  const double ideal = f->scaling == BD_WEAK ? first->median : first->median / growth(f, first);
  return (point){1e3 * f->median, 1e3 * f->median, 1e3 * f->p99, 1e3 * f->predicted_median, 1e3 * ideal};
}

void bd_plot_rate(bd_buffer *out, const bd_report *report, const bd_figures *first) {
  plot_against_ranks(out, report, first, "Throughput", "tokens/s, with lowest and highest", rate_point);
}

void bd_plot_latency(bd_buffer *out, const bd_report *report, const bd_figures *first) {
  plot_against_ranks(out, report, first, "Latency", "ms for a batch, median and p99", latency_point);
}

void bd_plot_split(bd_buffer *out, const bd_report *report, const bd_figures *first) {
  static const char *const parts[] = {"compute", "communication", "waiting"};
  bd_buffer body = {0};
  chart c = chart_of(&body, report, first);
  int y = TOP;
  for (const bd_figures *f = first; f; f = next(&c, f), y += BAR_STEP) {
    const double shares[] = {f->compute, f->communication, f->waiting};
    draw_text(&body, BAR_LEFT - 8, y + 13, "end", bd_grid_label(f->grid).text);
    double x = BAR_LEFT;
    for (int part = 0; part < 3; x += shares[part++] * (RIGHT - BAR_LEFT))
      bd_buffer_printf(&body,
                       "<rect class=\"p%d%s\" x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%d\">"
                       "<title>%s: %.1f%%</title></rect>\n",
                       part, f->shared ? " shared" : "", x, y, shares[part] * (RIGHT - BAR_LEFT), BAR_HEIGHT,
                       parts[part], 100 * shares[part]);
  }
  for (int percent = 0; percent <= 100; percent += 25) {
    const double x = BAR_LEFT + (RIGHT - BAR_LEFT) * percent / 100.0;
    draw_line(&body, "grid", x, TOP - 4, x, y);
    bd_buffer_printf(&body, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%d</text>\n", x, y + 14, percent);
  }
  draw_text(&body, (BAR_LEFT + RIGHT) / 2.0, y + 32, "middle", "% of all ranks' time");
  for (int part = 0; part < 3; part++) {
    const spot s = add_to_legend(&c, y + 54, parts[part]);
    bd_buffer_printf(&body, "<path class=\"p%d\" d=\"M%.1f %.1fm-5-5h10v10h-10z\"/>\n", part, s.x, s.y);
  }
  finish(out, &body, report, first, "Time", y + 54 + LINE);
}

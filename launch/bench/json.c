/* The report as JSON. It is a stored format: members are added, and never renamed or changed. */
#include <inttypes.h>
#include <math.h>

#include "base/printable.h"
#include "dist/world.h"
#include "launch/bench/report.h"

enum { VERSION = 1 };

static void append_text(bd_buffer *out, const char *before, const char *text) {
  bd_buffer_printf(out, "%s", before);
  bd_json_append_name(out, text);
}

static void append_columns(bd_buffer *out, const bd_column *columns, const void *row) {
  for (const bd_column *c = columns; c->key; c++) {
    const double value = bd_column_value(c, row);
    bd_buffer_printf(out, ",\"%s\":", c->key);
    bd_buffer_printf(out, isfinite(value) ? "%.10g" : "null", value);
  }
}

static const char *truth(bool value) { return value ? "true" : "false"; }

static void append_figures(bd_buffer *out, const bd_figures *f) {
  bd_buffer_printf(out, "{\"ranks\":%d,\"dp\":%d,\"pp\":%d,\"tp\":%d,\"sequence_parallel\":%s,\"overlap\":%s,",
                   bd_grid_ranks(f->grid), f->grid.dp, f->grid.pp, f->grid.tp, truth(f->layout.splits_tokens),
                   truth(f->layout.overlaps));
  bd_buffer_printf(out, "\"collectives_left_out\":%s,\"shared\":%s,\n  ", truth(f->grid.alone), truth(f->shared));
  bd_buffer_printf(out, "\"rows\":%" PRId64 ",\"length\":%" PRId64 ",\"scaling\":\"%s\",", f->shape.rows,
                   f->shape.length, bd_scaling_name(f->scaling));
  bd_buffer_printf(out, "\"micro_batches\":%d,\"baseline_ranks\":%d", f->micro_batches, f->baseline_ranks);
  append_columns(out, bd_figure_columns, f);
  bd_buffer_printf(out, ",\n  \"by_rank\":[");
  for (int rank = 0; rank < bd_running_ranks(f->grid); rank++) {
    bd_buffer_printf(out, "%s\n   {\"weight_bytes\":%zu,\"activation_bytes\":%zu", rank ? "," : "",
                     f->ranks[rank].weight_bytes, f->ranks[rank].activation_bytes);
    append_columns(out, bd_rank_columns, &f->ranks[rank]);
    bd_buffer_printf(out, "}");
  }
  bd_buffer_printf(out, "],\n  \"kernels\":[");
  for (int i = 0; i < f->kernel_count; i++) {
    const char *limit = bd_limit_name(&f->kernels[i]);
    append_text(out, i ? ",\n   {\"name\":" : "\n   {\"name\":", f->kernels[i].name);
    append_columns(out, bd_kernel_columns, &f->kernels[i]);
    bd_buffer_printf(out, *limit ? ",\"limit\":\"%s\"}" : ",\"limit\":null}", limit);
  }
  bd_buffer_printf(out, "]}");
}

void bd_append_json(bd_buffer *out, const bd_report *report) {
  bd_buffer_printf(out, BD_JSON_OPENING "\"version\":%d,\"bert_dist\":\"" BD_VERSION "\"", VERSION);
  append_text(out, ",\"mpi\":", bd_mpi_version());
  append_text(out, ",\n \"model\":", report->model);
  bd_buffer_printf(out, ",\"device\":\"%s\",\"dtype\":\"%s\",\"threads\":%d,\"input\":", report->device, report->dtype,
                   report->threads);
  bd_buffer_printf(out, report->input_rows ? "{\"rows\":%" PRId64 ",\"mean_tokens\":%.10g}" : "null",
                   report->input_rows, report->mean_input_tokens);
  bd_buffer_printf(out, ",\n \"limits\":{\"flops_per_second\":%.10g,\"bytes_per_second\":%.10g},\n \"ranks\":[",
                   report->peaks.product_rate, report->peaks.memory_bandwidth);
  for (int rank = 0; rank < report->ranks; rank++) {
    append_text(out, rank ? ",\n  {\"host\":" : "\n  {\"host\":", report->hosts[rank].host);
    append_text(out, ",\"processor\":", report->hosts[rank].processor);
    append_text(out, ",\"device\":", report->hosts[rank].device);
    bd_buffer_printf(out, "}");
  }
  bd_buffer_printf(out, "],\n \"results\":[");
  for (size_t i = 0; i < bd_figures_count(report); i++) {
    bd_buffer_printf(out, "%s\n ", i ? "," : "");
    append_figures(out, bd_figures_begin(report) + i);
  }
  bd_buffer_printf(out, "]}\n");
}

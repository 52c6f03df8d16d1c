/* The report as text, printed as it grows. */
#include <inttypes.h>
#include <string.h>

#include "base/printable.h"
#include "dist/world.h"
#include "launch/bench/report.h"

/* With no row, the headings. */
static void print_cells(const bd_column *columns, const void *row) {
  for (const bd_column *c = columns; c->key; c++) {
    if (!c->heading) continue;
    const int width = bd_max(strlen(c->heading), c->decimals + 5);
    printf(" %*s", width + 1, row ? bd_cell(c, row).text : c->heading);
  }
}

void bd_print_machine(const bd_report *report) {
  printf("%s on %s, %s; bert_dist " BD_VERSION ", %s\n", bd_printable(report->model).text, report->device,
         report->dtype, bd_mpi_version());
  for (int rank = 0; rank < report->ranks; rank++) {
    const bd_rank_host *h = &report->hosts[rank];
    const int alike = bd_ranks_alike(report->hosts, report->ranks, rank);
    if (alike)
      printf("%d rank%s on %s (%s): %s\n", alike, alike == 1 ? "" : "s", bd_printable(h->host).text, h->processor,
             h->device);
  }
  printf("Measured limits of a rank: %s\n", bd_limits_label(report).text);
  if (report->input_rows)
    printf("%" PRId64 " input rows, of %.1f tokens on average\n", report->input_rows, report->mean_input_tokens);
}

static bool on_same_mesh(const bd_figures *a, const bd_figures *b) {
  return a->grid.dp == b->grid.dp && a->grid.pp == b->grid.pp && a->grid.tp == b->grid.tp;
}

void bd_print_newest(const bd_report *report) {
  const bd_figures *f = bd_figures_begin(report) + bd_figures_count(report) - 1;
  if (f == bd_figures_begin(report) || !on_same_mesh(f, f - 1) || f->scaling != f[-1].scaling) {
    printf("\n%s; the shape is %s\n", bd_layout_label(f).text, bd_scaling_meaning(f->scaling));
    if (bd_caveat(f)) printf("Note: %s\n", bd_caveat(f));
    printf("%10s", "shape");
    print_cells(bd_figure_columns, NULL);
    printf("\n");
  }
  printf("%10s", bd_shape_label(f->shape).text);
  print_cells(bd_figure_columns, f);
  printf("\n");
  fflush(stdout);
}

void bd_print_kernels(const bd_report *report) {
  const bd_figures *first = bd_figures_begin(report);
  for (const bd_figures *f = first; f < first + bd_figures_count(report); f++) {
    if (!on_same_mesh(f, first) || f->scaling != first->scaling) break;
    printf("\nKernels of rank 0 in one batch of %s, on %s\n", bd_shape_label(f->shape).text,
           bd_grid_label(f->grid).text);
    print_cells(bd_kernel_columns, NULL);
    printf("  limit    kernel\n");
    for (const bd_kernel_figures *k = f->kernels; k < f->kernels + f->kernel_count; k++) {
      print_cells(bd_kernel_columns, k);
      printf("  %-8s %s\n", bd_limit_name(k), k->name);
    }
  }
}

#include "model/hardware.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VALUE_BYTES = 2 };

/* docs/plan.md derives each figure. */
/* clang-format off */
static const bd_hardware known[] = {
  {"h200", "kernels as measured on an H200, links from published figures", false, 659, 410, 141, 4000, 2, {{350, 1.9}, {39, 4}}},
  {"h100", "an H200's kernels, with published memory and links",           false, 659, 410,  80, 2790, 2, {{350, 1.9}, {39, 4}}},
  {"a100", "published peaks, at the share of them that an H200 sustains",  false, 208, 129,  80, 1690, 2, {{235, 1.9}, {19.5, 4}}},
  {"zen5", "one core as measured, with 10 Gb/s Ethernet assumed",          true,  0.5, 0.4,   4,   37, 1, {{12, 0.3}, {1.2, 25}}},
};

#define FIGURE(key, field) {key, offsetof(bd_hardware, field)}
static const struct {
  const char *key;
  size_t field;
} figures[] = {
  FIGURE("tflops", tflops), FIGURE("attention-tflops", attention_tflops),
  FIGURE("memory-gb", memory_gb), FIGURE("memory-gbps", memory_gbps), FIGURE("launch-us", launch_us),
  FIGURE("link-gbps", links[BD_WITHIN_HOST].gbps), FIGURE("link-us", links[BD_WITHIN_HOST].us),
  FIGURE("network-gbps", links[BD_BETWEEN_HOSTS].gbps), FIGURE("network-us", links[BD_BETWEEN_HOSTS].us),
};
/* clang-format on */

static bool is_word(const char *text, size_t size, const char *word) {
  return strlen(word) == size && strncmp(text, word, size) == 0;
}

static bd_status parse_figure(const char *text, bd_hardware *out) {
  const size_t size = strcspn(text, "=,");
  for (size_t i = 0; i < BD_COUNT(figures); i++) {
    if (!is_word(text, size, figures[i].key)) continue;
    char *end = NULL;
    const double value = text[size] == '=' ? strtod(text + size + 1, &end) : 0;
    if (!(value >= 1e-6 && value <= 1e6) || (*end && *end != ','))
      return bd_fail(BD_ERR_USAGE, "--hardware: %s takes a number from 1e-6 to 1e6, in \"%.*s\"", figures[i].key,
                     (int)strcspn(text, ","), text);
    *(double *)((char *)out + figures[i].field) = value;
    return BD_OK;
  }
  bd_set_error("--hardware has no figure \"%.*s\"; it has", (int)size, text);
  for (size_t i = 0; i < BD_COUNT(figures); i++) bd_set_error("%s%s %s", bd_error(), i ? "," : "", figures[i].key);
  return BD_ERR_USAGE;
}

bd_status bd_hardware_parse(const char *text, bd_hardware *out) {
  const size_t size = strcspn(text, ",");
  for (size_t i = 0; i < BD_COUNT(known); i++) {
    if (!is_word(text, size, known[i].name)) continue;
    *out = known[i];
    if (text[size]) out->source = "the figures given, and the card's own for the rest";
    for (const char *comma = text; (comma = strchr(comma, ',')); comma++) BD_CHECK(parse_figure(comma + 1, out));
    return BD_OK;
  }
  bd_set_error("--hardware does not know \"%.*s\"; start from", (int)size, text);
  for (size_t i = 0; i < BD_COUNT(known); i++) bd_set_error("%s%s %s", bd_error(), i ? "," : "", known[i].name);
  return bd_fail(BD_ERR_USAGE, "%s, and add your own figures as in h100,tflops=400", bd_error());
}

typedef struct {
  bd_backend backend;
  bd_device device;
} described_backend;

static bd_status cannot_run(bd_backend *backend, const bd_call *call) {
  (void)call;
  return bd_fail(BD_ERR_DEVICE, "%s is only described, and runs nothing", backend->name);
}

/* A real product has one result. */
static bool accepts_product(const bd_call *call) { return !bd_present(&call->out[1]); }

static void close_backend(bd_backend *backend) { free(backend); }

bd_status bd_session_describe_backend(bd_session *session, const bd_hardware *hardware) {
  const bd_model_options *options = &session->options;
  if (options->device) return bd_fail(BD_ERR_USAGE, "give --hardware or --device, not both");
  const bd_dtype dtype = hardware->is_host || bd_chose(options->dtype, "bf16") ? BD_BF16 : BD_F16;
  if (options->dtype && !bd_chose(options->dtype, "auto") && !bd_chose(options->dtype, bd_dtype_name(dtype)))
    return bd_fail(BD_ERR_USAGE, "--hardware %s has no rates for %s", hardware->name, options->dtype);
  described_backend *described = malloc(sizeof *described);
  if (!described) return bd_fail(BD_ERR_MEMORY, "out of memory");
  *described =
      (described_backend){{hardware->name, "described", .device = &described->device, .close = close_backend}, bd_host};
  described->device.is_host = hardware->is_host;
  described->backend.default_dtype = dtype;
  described->backend.dtypes = 1U << BD_F32 | 1U << BD_F16 | 1U << BD_BF16;
  for (bd_op op = 0; op < BD_OP_COUNT; op++) described->backend.kernels[op].run = cannot_run;
  described->backend.kernels[BD_OP_LINEAR].accepts = accepts_product;
  session->backend = &described->backend;
  session->threads = 1;
  session->rank_memory =
      (size_t)(options->rank_megabytes ? 1e6 * (double)options->rank_megabytes : 1e9 * hardware->memory_gb);
  return BD_OK;
}

/* max(floor, slope * size) + extra * size, with a point at its corner. */
static bd_curve roofline(double floor, double slope, double extra) {
  bd_curve curve;
  for (int i = 0; i < BD_CURVE_POINTS; i++) {
    curve.size[i] = i ? i * fmax(floor / slope, 2) : 1;
    curve.seconds[i] = fmax(floor, slope * curve.size[i]) + extra * curve.size[i];
  }
  return curve;
}

static bd_curve line(double start, double slope) {
  bd_curve curve;
  for (int i = 0; i < BD_CURVE_POINTS; i++) {
    curve.size[i] = i * 1e9;
    curve.seconds[i] = start + slope * curve.size[i];
  }
  return curve;
}

bd_rates bd_hardware_rates(const bd_hardware *h, const bd_config *config, int ranks_per_host) {
  const double per_byte = 1e-9 / h->memory_gbps, per_value = VALUE_BYTES * per_byte, per_row = 2e-12 / h->tflops;
  /* On a GPU the activation is a second pass over the result. Attention reads three values for each that it writes. */
  bd_rates rates = {{.launch = 1e-6 * h->launch_us,
                     .product = roofline(per_value, per_row, 0),
                     .activated_product = roofline(per_value, per_row, h->is_host ? 0 : 2 * per_value / config->hidden),
                     .attention = roofline(4 * per_value, 4e-12 / h->attention_tflops, 0),
                     .row_wise = line(0, per_byte)},
                    .weight_size = VALUE_BYTES,
                    .ranks_per_host = ranks_per_host,
                    .room = INFINITY};
  for (bd_distance distance = 0; distance < BD_DISTANCES; distance++)
    for (bd_transfer_kind kind = 0; kind <= BD_SUM_ALL; kind++) {
      const double steps = kind == BD_SUM_ALL ? 2 : 1, latency = 1e-6 * h->links[distance].us;
      const double per_sent_byte = 1e-9 / h->links[distance].gbps;
      rates.links[distance].whole[kind] = line(steps * latency, steps * per_sent_byte);
      /* A core does its own copying within a host. Between hosts, the first step goes on while it computes. */
      const double exposed_steps = steps - (distance == BD_BETWEEN_HOSTS);
      rates.links[distance].exposed[kind] = line(steps * latency, exposed_steps * per_sent_byte);
    }
  return rates;
}

/* Measures a cluster's rates, and keeps them for the next run. */
#include "model/rates.h"

#include <math.h>
#include <stdio.h>
#include <xxhash.h>

#include "base/cache.h"
#include "dist/hosts.h"
#include "dist/limits.h"
#include "model/probes.h"

/* Raise it when the probes or bd_rates change. */
enum { RATES_FORMAT = 4 };
enum { WIDEST_ON_HOST = 1024, WIDEST_ON_GPU = 4096, BEYOND_CACHES_BYTES = 128 << 20 };

double bd_curve_at(const bd_curve *curve, double size) {
  int next = 1;
  while (next < BD_CURVE_POINTS - 1 && curve->size[next] < size) next++;
  const double from = curve->size[next - 1], to = curve->size[next], *seconds = curve->seconds + next - 1;
  if (size <= from || to <= from) return seconds[0];
  const double on_line = seconds[0] + (seconds[1] - seconds[0]) * (size - from) / (to - from);
  return size > to ? fmax(on_line, seconds[1]) : on_line;
}

bd_peaks bd_peaks_of(const bd_rates *rates) {
  const bd_curve *product = &rates->kernels.product;
  bd_peaks peaks = {.memory_bandwidth = rates->weight_size / product->seconds[0]};
  for (int i = 0; i < BD_CURVE_POINTS; i++)
    peaks.product_rate = fmax(peaks.product_rate, 2 * product->size[i] / product->seconds[i]);
  for (bd_distance distance = 0; distance < BD_DISTANCES; distance++) {
    const bd_curve *gather = &rates->links[distance].whole[BD_GATHER_ALL];
    peaks.links[distance].latency = gather->seconds[0];
    if (gather->seconds[0] > 0)
      peaks.links[distance].bandwidth = gather->size[BD_CURVE_POINTS - 1] / gather->seconds[BD_CURVE_POINTS - 1];
  }
  return peaks;
}

static bd_probe_sizes probe_sizes(const bd_session *session, const bd_config *c) {
  const bool on_host = session->backend->device->is_host;
  const int64_t widest = on_host ? WIDEST_ON_HOST : WIDEST_ON_GPU;
  const int64_t weights = (int64_t)c->layers * c->hidden * (4 * (int64_t)c->hidden + 2 * (int64_t)c->inner);
  const int64_t most_bytes = on_host ? bd_min(BEYOND_CACHES_BYTES, session->rank_memory / 2) : BEYOND_CACHES_BYTES;
  /* Whole vectors, which every kernel takes in every type. */
  return (bd_probe_sizes){bd_round_up(bd_min(c->hidden, widest), 16), bd_round_up(bd_min(c->inner, 4 * widest), 16),
                          c->head_size, c->activation,
                          bd_min(weights, most_bytes / bd_weight_size(&session->numerics))};
}

static void keep_slower_curve(bd_curve *kept, const bd_curve *other) {
  for (int i = 0; i < BD_CURVE_POINTS; i++) {
    kept->size[i] = fmax(kept->size[i], other->size[i]);
    kept->seconds[i] = fmax(kept->seconds[i], other->seconds[i]);
  }
}

static void keep_slower(bd_rates *kept, const bd_rates *other) {
  kept->room = fmin(kept->room, other->room);
  kept->kernels.launch = fmax(kept->kernels.launch, other->kernels.launch);
  kept->kernels.interrupted = fmax(kept->kernels.interrupted, other->kernels.interrupted);
  keep_slower_curve(&kept->kernels.product, &other->kernels.product);
  keep_slower_curve(&kept->kernels.activated_product, &other->kernels.activated_product);
  keep_slower_curve(&kept->kernels.attention, &other->kernels.attention);
  keep_slower_curve(&kept->kernels.row_wise, &other->kernels.row_wise);
  for (bd_distance distance = 0; distance < BD_DISTANCES; distance++) {
    kept->links[distance].waking = fmax(kept->links[distance].waking, other->links[distance].waking);
    for (bd_transfer_kind kind = 0; kind <= BD_SUM_ALL; kind++) {
      keep_slower_curve(&kept->links[distance].whole[kind], &other->links[distance].whole[kind]);
      keep_slower_curve(&kept->links[distance].exposed[kind], &other->links[distance].exposed[kind]);
    }
  }
}

/* Collective. */
static bd_status share_slowest(const bd_group *world, bd_rates *rates) {
  bd_arena arena = {0};
  bd_rates *all;
  const bd_status status = bd_agree(world, BD_NEW(&arena, all, world->size));
  if (status == BD_OK) bd_gather_all(world, rates, all, sizeof *rates);
  for (int rank = 0; status == BD_OK && rank < world->size; rank++) keep_slower(rates, &all[rank]);
  bd_arena_free(&arena);
  return status;
}

/* Collective. Ranks that have no cores of their own sit out, since the cost model accounts for them itself. */
static bd_status probe_kernels(const bd_session *session, const bd_config *config, bool has_cores, bd_rates *out) {
  const bd_probe_sizes sizes = probe_sizes(session, config);
  bd_session some = *session;
  some.world = bd_group_split(&session->world, has_cores);
  const bd_status status = has_cores ? bd_probe_kernels(&some, &sizes, &out->kernels) : BD_OK;
  bd_group_free(&some.world);
  return bd_agree(&session->world, status);
}

bd_status bd_measure_rates(const bd_session *session, const bd_config *config, bd_rates *out) {
  const bd_group *world = &session->world;
  const int per_host = bd_ranks_per_host(world), hosts = world->size / per_host;
  const int host = world->rank / per_host, place = world->rank % per_host;
  const double cores = fmin(bd_host_cores(world), bd_read_limits("").cores);
  *out = (bd_rates){.weight_size = (double)bd_weight_size(&session->numerics),
                    .ranks_per_host = per_host,
                    .room = session->backend->device->is_host ? fmax(cores / session->threads, 1) : INFINITY};
  BD_CHECK(probe_kernels(session, config, place + 1 <= out->room, out));
  BD_CHECK(bd_probe_link(session, world->rank - place % 2, &out->links[BD_WITHIN_HOST]));
  BD_CHECK(
      bd_probe_link(session, (int)bd_min(host, hosts - 1 - host) * per_host + place, &out->links[BD_BETWEEN_HOSTS]));
  return share_slowest(world, out);
}

/* Collective. Stands for all that the rates depend on. */
static uint64_t key_of(const bd_session *session, const bd_config *config) {
  const bd_probe_sizes sizes = probe_sizes(session, config);
  char mine[512];
  const int size = snprintf(mine, sizeof mine, "%d %s %s %s %s %s %d", RATES_FORMAT, BD_VERSION, bd_who_am_i(),
                            session->backend->name, session->backend->description, session->numerics.name,
                            bd_host_cores(&session->world));
  return bd_sum(&session->world,
                XXH3_64bits_withSeed(mine, bd_min(size, sizeof mine), XXH3_64bits(&sizes, sizeof sizes)));
}

bd_status bd_recall_rates(const bd_session *session, const bd_config *config, bd_rates *out, bd_path kept_in) {
  const bd_group *world = &session->world;
  const uint64_t key = key_of(session, config);
  const bool named = bd_cache_path(kept_in, "rates", &key, sizeof key) == BD_OK;
  if (!bd_sum(world, world->rank == 0 && named && bd_cache_read(kept_in, out, sizeof *out))) {
    BD_CHECK(bd_measure_rates(session, config, out));
    if (world->rank == 0 && (bd_cache_path(kept_in, "rates", &key, sizeof key) != BD_OK ||
                             bd_cache_keep(kept_in, out, sizeof *out) != BD_OK)) {
      bd_notice("the measured rates are not kept, so another run may choose another mesh: %s", bd_error());
      *kept_in = '\0';
    }
  }
  bd_broadcast(world, 0, out, sizeof *out);
  return BD_OK;
}

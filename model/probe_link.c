/* Times a back end's collectives between two ranks. Each figure is the best of a few, since the cost model accounts for
 * interruptions itself. */
#include <math.h>

#include "base/clock.h"
#include "model/probes.h"

enum { LARGEST_PIECE = 1 << 22, SAMPLES = 5 };
static const double too_slow_seconds = 4e-3, usual_wait_seconds = 2e-3;

typedef struct {
  bd_backend *backend;
  bd_group pair;
  bd_collectives *collectives;
  char *memory; /* for each lane, two pieces to send and two to receive */
  bd_range sent[BD_LANES][2], received[BD_LANES][2];
  bd_transfer transfers[BD_LANES];
} link_probe;

static const size_t memory_bytes = (size_t)BD_LANES * 4 * LARGEST_PIECE;

/* An exchange is timed as a send, which goes out on one lane and comes back on the other. */
static void describe_transfers(link_probe *p, bd_transfer_kind kind, bd_dtype dtype, double piece_bytes) {
  const int64_t count = (int64_t)piece_bytes / (int64_t)bd_dtype_size(dtype);
  for (int lane = 0; lane < BD_LANES; lane++) {
    for (int rank = 0; rank < 2; rank++) {
      const bool sends = kind != BD_EXCHANGE || (lane == p->pair.rank && rank != lane);
      const bool receives = kind != BD_EXCHANGE || (lane != p->pair.rank && rank == lane);
      p->sent[lane][rank] = (bd_range){kind == BD_GATHER_ALL ? 0 : rank * count, sends * count};
      p->received[lane][rank] = (bd_range){rank * count, receives * count};
    }
    char *from = p->memory + lane * (memory_bytes / BD_LANES);
    p->transfers[lane] = (bd_transfer){
        kind, dtype, from, from + (size_t)2 * LARGEST_PIECE, p->sent[lane], .received = p->received[lane]};
  }
}

static void keep_busy(double seconds) {
  for (const double until = bd_now() + seconds; bd_now() < until;) continue;
}

static bd_status start(link_probe *p, int lane) {
  return p->collectives->start(p->collectives, lane, &p->transfers[lane]);
}

static bd_status finish(link_probe *p, int lane) {
  return p->collectives->finish(p->collectives, lane, &p->transfers[lane]);
}

/* Both ranks get the first one's figure, and so take the same turns afterwards. */
static bd_status time_whole(link_probe *p, int repeats, double *seconds) {
  *seconds = INFINITY;
  for (int i = 0; i < SAMPLES; i++) {
    const double before = bd_now();
    for (int repeat = 0; repeat < repeats; repeat++) {
      BD_CHECK(start(p, repeat % BD_LANES));
      BD_CHECK(finish(p, repeat % BD_LANES));
    }
    BD_CHECK(p->backend->device->synchronize(p->backend->device));
    *seconds = fmin(*seconds, (bd_now() - before) / repeats);
  }
  bd_broadcast(&p->pair, 0, seconds, sizeof *seconds);
  return BD_OK;
}

/* Lanes take turns as the executor's do, each with enough work to hide the other's transfer. */
static bd_status time_exposed(link_probe *p, double whole, double *seconds) {
  *seconds = whole;
  for (int lane = 0; lane < BD_LANES; lane++) p->transfers[lane].overlaps = true;
  for (int lane = 0; lane < BD_LANES; lane++) BD_CHECK(start(p, lane));
  for (int round = 0; round < SAMPLES - 1; round++) {
    const double before = bd_now();
    for (int lane = 0; lane < BD_LANES; lane++) {
      BD_CHECK(finish(p, lane));
      keep_busy(whole);
      BD_CHECK(start(p, lane));
    }
    if (round) *seconds = fmin(*seconds, (bd_now() - before) / BD_LANES - whole);
  }
  for (int lane = 0; lane < BD_LANES; lane++) BD_CHECK(finish(p, lane));
  return BD_OK;
}

static bd_status time_kind(link_probe *p, bd_transfer_kind kind, bd_dtype dtype, bd_link_rates *out) {
  bd_curve *whole = &out->whole[kind], *exposed = &out->exposed[kind];
  *whole = *exposed = (bd_curve){.size = {64, 1 << 12, 1 << 15, 1 << 18, 1 << 20, LARGEST_PIECE}};
  for (int point = 0; point < BD_CURVE_POINTS; point++) {
    const double last = point ? whole->seconds[point - 1] : 0;
    /* The first points are all latency, which must not be taken for a want of bandwidth. */
    if (point > 2 && last > too_slow_seconds && last > 4 * whole->seconds[0]) {
      bd_extend_curve(whole, point);
      bd_extend_curve(exposed, point);
      continue;
    }
    describe_transfers(p, kind, dtype, whole->size[point]);
    BD_CHECK(time_whole(p, last < too_slow_seconds / 50 ? 8 : BD_LANES, &whole->seconds[point]));
    exposed->seconds[point] = whole->seconds[point];
    if (bd_weighs_overlap(p->backend) && kind != BD_EXCHANGE)
      BD_CHECK(time_exposed(p, whole->seconds[point], &exposed->seconds[point]));
  }
  return BD_OK;
}

/* A rank that has waited a while for its next batch is asleep when it comes. */
static double time_waking(const bd_group *pair) {
  double seconds = INFINITY;
  for (int i = 0; i < SAMPLES; i++) {
    if (pair->rank == 0) keep_busy(usual_wait_seconds);
    const double before = bd_now();
    bd_broadcast(pair, 0, &(char){0}, 1);
    bd_sum(pair, 0);
    seconds = fmin(seconds, bd_now() - before);
  }
  return pair->rank == 0 ? seconds : 0;
}

static bd_status time_link(link_probe *p, bd_dtype dtype, bd_link_rates *out) {
  bd_device *device = p->backend->device;
  BD_CHECK(bd_agree(&p->pair, device->allocate(device, memory_bytes, (void **)&p->memory)));
  BD_CHECK(device->zero(device, p->memory, memory_bytes)); /* maps its pages */
  BD_CHECK(p->backend->connect(p->backend, &p->pair, &p->collectives));
  for (bd_transfer_kind kind = 0; kind <= BD_SUM_ALL; kind++) BD_CHECK(time_kind(p, kind, dtype, out));
  out->waking = time_waking(&p->pair);
  return BD_OK;
}

bd_status bd_probe_link(const bd_session *session, int colour, bd_link_rates *out) {
  link_probe p = {session->backend, .pair = bd_group_split(&session->world, colour)};
  const bd_status status = p.pair.size == 2 ? time_link(&p, session->numerics.operands, out) : BD_OK;
  if (p.collectives) p.collectives->close(p.collectives);
  p.backend->device->release(p.backend->device, p.memory, memory_bytes);
  bd_group_free(&p.pair);
  return bd_agree(&session->world, status);
}

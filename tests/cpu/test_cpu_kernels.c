/* What doctor's cases leave out, at each instruction set: integer products against a plain loop, extreme attention
 * scores, and the dealing of tasks. */
#include <math.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/random.h"
#include "kernels/backend.h"
#include "kernels/cpu/task_list.h"
#include "tests/unit.h"

static const char *const levels[] = {"portable", "avx2", "avx512", "avx512-vnni", "avx512-bf16"};
static bd_arena arena;

static int free_arena(__attribute__((unused)) void **state) {
  bd_arena_free(&arena);
  return 0;
}

static bd_tensor matrix(int64_t rows, int64_t columns, bd_dtype dtype) {
  float *data;
  assert_ok(BD_NEW(&arena, data, rows * columns));
  return (bd_tensor){.data = data, .dtype = dtype, .dims = 2, .shape = {rows, columns}};
}

static void *element(const bd_tensor *m, int64_t row, int64_t column) {
  return (char *)m->data + (row * m->shape[1] + column) * bd_dtype_size(m->dtype);
}

static void set(const bd_tensor *m, int64_t row, int64_t column, float value) {
  bd_convert(element(m, row, column), m->dtype, &value, BD_F32, 1);
}

static double get(const bd_tensor *m, int64_t row, int64_t column) {
  float value;
  bd_convert(&value, BD_F32, element(m, row, column), m->dtype, 1);
  return value;
}

static bd_tensor random_matrix(int64_t rows, int64_t columns, bd_dtype dtype, uint64_t seed) {
  const bd_tensor m = matrix(rows, columns, dtype);
  for (int64_t i = 0; i < rows * columns; i++) set(&m, 0, i, bd_random_uniform(seed, i));
  return m;
}

/* A null level is the reference back end. */
static void run(const char *level, int threads, bd_call call) {
  bd_backend *backend;
  if (level) setenv("BERT_DIST_ISA", level, 1);
  assert_ok(level ? bd_cpu_open(threads, &backend) : bd_reference_open(&backend));
  const bd_kernel *kernel = &backend->kernels[call.op];
  if (kernel->prepare) assert_ok(kernel->prepare(backend, &call));
  const void *plain = call.in[BD_WEIGHT].data;
  void *packed = aligned_alloc(64, bd_round_up(call.packed_bytes + 1, 64));
  call.workspace = aligned_alloc(64, bd_round_up(call.workspace_bytes + 1, 64));
  memset(call.workspace, 0x7f, call.workspace_bytes); /* A sum over these overflows, which a sanitizer reports. */
  if (call.packed_bytes) {
    call.in[BD_WEIGHT].data = packed;
    assert_ok(kernel->pack(backend, &call, plain));
  }
  assert_ok(kernel->run(backend, &call));
  if (call.state) kernel->release(backend, call.state);
  backend->close(backend);
  free(call.workspace);
  free(packed);
}

static bd_call integer_product(bd_precision precision, int64_t rows, int64_t in, int64_t out, bd_dtype dtype) {
  bd_call call = {.op = BD_OP_LINEAR, .attributes.precision = precision, .out = {matrix(rows, out, BD_F32)}};
  call.in[BD_X] = random_matrix(rows, in, dtype, 1);
  call.in[BD_WEIGHT] = random_matrix(out, in, dtype, 2);
  call.in[BD_BIAS] = random_matrix(1, out, BD_F32, 3);
  return call;
}

static void add_outliers(const bd_call *call) {
  const bd_tensor *x = &call->in[BD_X], *weight = &call->in[BD_WEIGHT];
  for (int64_t row = 0; row < x->shape[0]; row++) set(x, row, 5, 60 * get(x, row, 5));
  for (int64_t row = 0; row < weight->shape[0]; row++) set(weight, row, 5, get(weight, row, 5) / 60);
}

static void spread_rows(const bd_call *call) {
  const bd_tensor *x = &call->in[BD_X];
  for (int64_t i = 0; i < bd_elements(x); i++) set(x, 0, i, ldexp(1 + get(x, 0, i), i / x->shape[1] * 4));
}

/* Rotated, every value of both operands is at the end of its range, where sums in 16 bits would saturate. */
static void make_identities(const bd_call *call) {
  const bd_tensor *x = &call->in[BD_X];
  for (int64_t i = 0; i < bd_elements(x); i++) {
    set(x, 0, i, i % (x->shape[1] + 1) == 0);
    set(&call->in[BD_WEIGHT], 0, i, i % (x->shape[1] + 1) == 0);
  }
}

/* Every row is parallel to every output's weights, which gives the largest sums that there are. */
static void make_parallel(const bd_call *call) {
  for (const bd_tensor *m = &call->in[BD_X]; m <= &call->in[BD_WEIGHT]; m += BD_WEIGHT - BD_X)
    for (int64_t i = 0; i < bd_elements(m); i++) set(m, 0, i, i / m->shape[1] % 2 ? -3 : 3);
}

/* As pruning leaves them. What the inputs hold there must not take the others' range. */
static void zero_some_weights(const bd_call *call) {
  const bd_tensor *x = &call->in[BD_X], *weight = &call->in[BD_WEIGHT];
  for (int64_t out = 0; out < weight->shape[0]; out++) set(weight, out, 5, 0);
  for (int64_t i = 0; i < weight->shape[1]; i++) set(weight, 2, i, 0);
  for (int64_t row = 0; row < x->shape[0]; row++) set(x, row, 5, 1e20f);
}

/* The length of a row's error, over that of its product. */
static double row_error(const bd_call *call, int64_t row) {
  const bd_tensor *weight = &call->in[BD_WEIGHT];
  double errors = 0, squares = 0;
  for (int64_t out = 0; out < weight->shape[0]; out++) {
    double sum = 0;
    for (int64_t i = 0; i < weight->shape[1]; i++) sum += get(&call->in[BD_X], row, i) * get(weight, out, i);
    const double wanted = sum + get(&call->in[BD_BIAS], 0, out);
    errors += pow(get(&call->out[0], row, out) - (call->attributes.activation ? fmax(wanted, 0) : wanted), 2);
    squares += sum * sum;
  }
  return sqrt(errors / squares);
}

/* Whether a level's products pair their words, which halves the range of a byte. */
static bool pairs_words(const char *level) {
#ifdef __x86_64__
  return strcmp(level, "avx512-bf16") == 0 && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  return !level;
#endif
}

/* A range of 4 deviations in 127 steps leaves each operand 0.9% of noise, and their product 1.3%. In 63 steps, with the
 * peak of half as many values, that is 2.3%. Shorts stay within bf16's 0.24%, even in the longest sum here. */
static double most_error(bd_precision precision, const char *level) {
  return precision == BD_INT16 ? 0.0024 : pairs_words(level) ? 0.03 : 0.02;
}

static void check_integer_products(bd_precision precision) {
  static const struct {
    const char *name;
    int rows, in, out, threads;
    bd_dtype dtype;
    bd_activation activation;
    void (*change)(const bd_call *call);
  } cases[] = {
      {"whole panels", 12, 128, 128, 1, BD_F32, BD_IDENTITY, NULL},
      {"odd sizes", 7, 77, 101, 2, BD_F32, BD_RELU, NULL},
      {"a short sum", 1, 2, 70, 3, BD_BF16, BD_IDENTITY, NULL},
      {"several blocks for each thread", 401, 70, 64, 2, BD_BF16, BD_RELU, NULL},
      {"threads that share rows", 5, 384, 200, 3, BD_BF16, BD_IDENTITY, NULL},
      {"a long sum", 2, 16384, 48, 2, BD_BF16, BD_IDENTITY, NULL},
      {"an outlier channel", 9, 192, 80, 1, BD_BF16, BD_IDENTITY, add_outliers},
      {"positive rows of very different sizes", 20, 128, 80, 2, BD_F32, BD_IDENTITY, spread_rows},
      {"the largest bytes", 64, 64, 64, 1, BD_F32, BD_IDENTITY, make_identities},
      {"the largest sums", 4, 4096, 70, 1, BD_BF16, BD_IDENTITY, make_parallel},
      {"a column and a row of zeros", 7, 131, 80, 3, BD_F32, BD_IDENTITY, zero_some_weights},
      {"groups that mix by twelve", 7, 768, 80, 1, BD_BF16, BD_IDENTITY, add_outliers},
      {"more threads than cores, which take each other's tasks", 300, 64, 400, 7, BD_F32, BD_IDENTITY, NULL},
  };
  for (size_t i = 0; i < BD_COUNT(cases); i++) {
    for (size_t level = 0; level < BD_COUNT(levels); level++) {
      bd_call call = integer_product(precision, cases[i].rows, cases[i].in, cases[i].out, cases[i].dtype);
      call.attributes.activation = cases[i].activation;
      if (cases[i].change) cases[i].change(&call);
      run(levels[level], cases[i].threads, call);
      for (int row = 0; row < cases[i].rows; row++) {
        const double error = row_error(&call, row);
        if (!(error < most_error(precision, levels[level])))
          FAIL("%s, %s: row %d is off by %g", cases[i].name, levels[level], row, error);
      }
    }
  }
}

TEST(int8_is_near_a_plain_loop) { check_integer_products(BD_INT8); }
TEST(int16_is_near_a_plain_loop) { check_integer_products(BD_INT16); }

/* The spikes cancel, so all of the product comes from values that the row's range leaves only a few steps. */
TEST(int16_keeps_what_lies_beside_a_spike) {
  enum { ROWS = 15, IN = 200, OUT = 70 };
  for (size_t level = 0; level < BD_COUNT(levels); level++) {
    const bd_call call = integer_product(BD_INT16, ROWS, IN, OUT, BD_F32);
    const bd_tensor *weight = &call.in[BD_WEIGHT];
    for (int out = 0; out < OUT; out++) set(weight, out, 1, (float)-get(weight, out, 0));
    for (int row = 0; row < ROWS; row += 2)
      for (int i = 0; i < 2; i++) set(&call.in[BD_X], row, i, ldexpf(1, 9 + row / 2));
    run(levels[level], 2, call);
    for (int row = 0; row < ROWS; row++)
      if (!(row_error(&call, row) < most_error(BD_INT16, levels[level])))
        FAIL("%s: row %d is off by %g", levels[level], row, row_error(&call, row));
  }
}

static void check_wild_rows(bd_precision precision) {
  enum { ZEROS, NOT_A_NUMBER, INFINITE, VAST, PLAIN, ROWS, IN = 200, OUT = 70 };
  for (size_t level = 0; level < BD_COUNT(levels); level++) {
    const bd_call calm = integer_product(precision, ROWS, IN, OUT, BD_F32),
                  wild = integer_product(precision, ROWS, IN, OUT, BD_F32);
    memset(wild.in[BD_X].data, 0, IN * sizeof(float));
    set(&wild.in[BD_X], NOT_A_NUMBER, 3, NAN);
    set(&wild.in[BD_X], INFINITE, IN - 1, -INFINITY);
    set(&wild.in[BD_X], VAST, 9, 1e20f);
    run(levels[level], 1, calm);
    run(levels[level], 3, wild);
    for (int i = 0; i < OUT; i++) {
      if (get(wild.out, PLAIN, i) != get(calm.out, PLAIN, i)) FAIL("%s: a plain row changed", levels[level]);
      if (get(wild.out, ZEROS, i) != get(&wild.in[BD_BIAS], 0, i)) FAIL("%s: zeros", levels[level]);
      if (!isnan(get(wild.out, NOT_A_NUMBER, i) * 0) || !isnan(get(wild.out, INFINITE, i) * 0))
        FAIL("%s: a fault became finite", levels[level]);
    }
  }
}

TEST(an_int8_row_ignores_its_neighbours_and_hides_no_fault) { check_wild_rows(BD_INT8); }
TEST(an_int16_row_ignores_its_neighbours_and_hides_no_fault) { check_wild_rows(BD_INT16); }

TEST(int8_refuses_a_sum_that_could_overflow) {
  bd_backend *backend;
  bd_call call = integer_product(BD_INT8, 1, 65538, 1, BD_F32);
  assert_ok(bd_cpu_open(1, &backend));
  assert_fails(backend->kernels[BD_OP_LINEAR].prepare(backend, &call), "at most 65536");
  backend->close(backend);
}

/* Threads take turns at random here, so that any may run out first. */
TEST(every_task_is_done_once) {
  enum { THREADS = 6, TASKS = 200 };
  for (uint64_t seed = 0; seed < 60; seed++) {
    task_list lists[THREADS];
    for (int i = 0; i < THREADS; i++) assign_tasks(&lists[i], bd_shard(TASKS, 1, THREADS, i));
    int done[TASKS] = {0}, by_the_fastest = 0;
    const int64_t fewest = (int64_t)seed % 3;
    for (unsigned turn = 0, finished = 0; finished != (1U << THREADS) - 1; turn++) {
      const int me = turn % 2 ? 0 : (int)(bd_random_bits(seed, turn) % THREADS);
      const bd_range task = finished >> me & 1 ? (bd_range){0} : next_task(lists, THREADS, me, fewest);
      if (task.count) done[task.begin]++, by_the_fastest += me == 0;
      if (!task.count) finished |= 1U << me;
    }
    for (int task = 0; task < TASKS; task++)
      if (done[task] != 1) FAIL("seed %d: task %d was done %d times", (int)seed, task, done[task]);
    assert_int_equal(by_the_fastest > 2 * TASKS / THREADS, fewest > 0);
  }
}

/* Softmax first tries without a shift, and must notice when that will not do. */
TEST(attention_takes_scores_of_any_size) {
  enum { SEQUENCES = 2, LENGTH = 70, HEADS = 2, HEAD_SIZE = 8, TOKENS = SEQUENCES * LENGTH, WIDTH = HEADS * HEAD_SIZE };
  static const struct {
    const char *name;
    float scale, mask, every_third_key;
  } cases[] = {
      {"large scores", 64, 0, 0},
      {"a negative scale", -64, 0, 0},
      {"all far below zero", 1, -128, -128},
      {"just below the limit", 1, -40, -44},
      {"just above the limit", 1, 40, 44},
      {"the lowest float as a mask", 0.25f, 0, -0x1.fffffep127f},
      {"the lowest float throughout", 0.25f, -0x1.fffffep127f, -0x1.fffffep127f},
      {"no key", 1, -INFINITY, -INFINITY},
  };
  for (size_t i = 0; i < BD_COUNT(cases); i++) {
    bd_call call = {.op = BD_OP_ATTENTION, .in[BD_X] = random_matrix(TOKENS, 3 * WIDTH, BD_F32, 4)};
    call.attributes = (bd_attributes){.head_size = HEAD_SIZE, .group = 1, .score_scale = cases[i].scale};
    call.attributes.longest = call.attributes.reach_back = call.attributes.reach_ahead = LENGTH;
    const bd_tensor mask = matrix(1, LENGTH, BD_F32), wanted = call.out[0] = matrix(TOKENS, WIDTH, BD_F32);
    for (int key = 0; key < LENGTH; key++) set(&mask, 0, key, key % 3 ? cases[i].mask : cases[i].every_third_key);
    if (cases[i].every_third_key != 0)
      call.in[BD_SCORE_MASK] = (bd_tensor){mask.data, BD_F32, 4, .shape = {1, 1, 1, LENGTH}};
    run(NULL, 1, call);
    for (size_t level = 0; level < BD_COUNT(levels); level++) {
      call.out[0] = matrix(TOKENS, WIDTH, BD_F32);
      run(levels[level], 3, call);
      for (int at = 0; at < TOKENS * WIDTH; at++)
        if (!(fabs(get(call.out, 0, at) - get(&wanted, 0, at)) < 1e-4))
          FAIL("%s, %s: %g for %g", cases[i].name, levels[level], get(call.out, 0, at), get(&wanted, 0, at));
    }
  }
}

/* Long runs of fp16 use the processor's conversion, and single values our own. */
TEST(fp16_converts_alike_in_bulk) {
  enum { COUNT = 3 * 0x7c00 + 5 };
  const bd_tensor wide = matrix(1, COUNT, BD_F32), half = matrix(1, COUNT, BD_F16), back = matrix(1, COUNT, BD_F32);
  const bd_tensor one = matrix(1, 1, BD_F16);
  for (int i = 0; i < COUNT; i++) set(&wide, 0, i, ldexpf(roundf(4096 * bd_random_uniform(5, i)), i % 48 - 40));
  bd_convert(half.data, BD_F16, wide.data, BD_F32, COUNT);
  bd_convert(back.data, BD_F32, half.data, BD_F16, COUNT);
  for (int i = 0; i < COUNT; i++) {
    set(&one, 0, 0, get(&wide, 0, i));
    if (get(&back, 0, i) != get(&one, 0, 0)) FAIL("%a became %a", get(&wide, 0, i), get(&back, 0, i));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(int8_is_near_a_plain_loop),
      cmocka_unit_test(an_int8_row_ignores_its_neighbours_and_hides_no_fault),
      cmocka_unit_test(int8_refuses_a_sum_that_could_overflow),
      cmocka_unit_test(int16_is_near_a_plain_loop),
      cmocka_unit_test(int16_keeps_what_lies_beside_a_spike),
      cmocka_unit_test(an_int16_row_ignores_its_neighbours_and_hides_no_fault),
      cmocka_unit_test(every_task_is_done_once),
      cmocka_unit_test(attention_takes_scores_of_any_size),
      cmocka_unit_test(fp16_converts_alike_in_bulk),
  };
  return cmocka_run_group_tests(tests, NULL, free_arena);
}

/* The norms. All but the batch norm take statistics over some dimensions of a view of their operand. */
#include <math.h>

#include "placement/builder.h"

typedef struct {
  const char *name;
  bd_value x, gamma, beta;
  float epsilon;
  bool rms;
} norm;

static bool check_epsilon(bd_scope s, const norm *n) {
  bd_operand(s, n->name, n->x);
  return bd_require_that(s, n->epsilon >= 0 && isfinite(n->epsilon), n->name, n->x, "epsilon is %g", n->epsilon);
}

/* A bit for each dimension from `first` to `end` - 1. */
static unsigned dims_between(int first, int end) { return (1U << end) - (1U << first); }

/* A scale or shift, which was given as a vector or with that shape, as fp32 with the shape `wanted`. */
static bd_value parameter(bd_scope s, const norm *n, bd_value given, bd_shape wanted) {
  if (!given) return 0;
  const bd_shape shape = bd_operand(s, n->name, given);
  const bool fits = shape.dims == 1 ? shape.dim[0].size == bd_volume(wanted, 0, wanted.dims)
                                    : bd_broadcasts_to(shape, wanted) && bd_broadcasts_to(wanted, shape);
  bd_require(s, fits, n->name, n->x, given);
  given = bd_cast(s, given, BD_F32);
  return shape.dims == wanted.dims ? given : bd_view(s, given, wanted);
}

/* Dimensions `first` to `end` - 1 of `shape`, ready to be broadcast along the later ones. */
static bd_shape along(bd_shape shape, int first, int end) {
  bd_shape part = {.dims = shape.dims - first};
  for (int d = first; d < shape.dims; d++) part.dim[d - first] = d < end ? shape.dim[d] : bd_fixed(1);
  return part;
}

static bd_value standardize(bd_scope s, const norm *n, bd_shape view, unsigned reduced, bd_shape parameters) {
  const bool is_row_wise = reduced << 1 == 1U << view.dims && parameters.dims == 1 && n->gamma;
  bd_node node = {is_row_wise ? BD_OP_LAYER_NORM : BD_OP_STANDARDIZE,
                  .attributes = {.epsilon = n->epsilon, .rms = n->rms, .reduced = is_row_wise ? 0 : reduced}};
  node.in[BD_GAMMA] = parameter(s, n, n->gamma, parameters);
  node.in[BD_BETA] = parameter(s, n, n->beta, parameters);
  node.in[BD_X] = bd_view(s, n->x, view);
  return bd_view(s, bd_emit(s, node, s.stream, view), bd_shape_of(s, n->x));
}

static bd_value norm_from(bd_scope s, norm n, int axis) {
  check_epsilon(s, &n);
  axis = bd_check_axis(s, n.name, n.x, axis);
  const bd_shape shape = bd_shape_of(s, n.x);
  return standardize(s, &n, shape, dims_between(axis, shape.dims), along(shape, axis, shape.dims));
}

bd_value bd_layer_norm_from(bd_scope s, bd_value x, int axis, bd_value gamma, bd_value beta, float epsilon) {
  return norm_from(s, (norm){"layer-norm", x, gamma, beta, .epsilon = epsilon}, axis);
}

bd_value bd_layer_norm(bd_scope s, bd_value x, bd_value gamma, bd_value beta, float epsilon) {
  return bd_layer_norm_from(s, x, -1, gamma, beta, epsilon);
}

bd_value bd_rms_norm(bd_scope s, bd_value x, bd_value gamma, float epsilon) {
  return norm_from(s, (norm){"rms-norm", x, gamma, .epsilon = epsilon, .rms = true}, -1);
}

bd_sum_and_norm bd_residual_norm(bd_scope s, bd_value x, bd_value bias, bd_value residual, bd_value gamma,
                                 bd_value beta, float epsilon) {
  const bd_shape a = bd_operand(s, "residual-norm", x), b = bd_operand(s, "residual-norm", residual);
  bd_require(s, bd_broadcasts_to(a, b) && bd_broadcasts_to(b, a), "residual-norm", x, residual);
  const bd_value sum = bd_add(s, bias ? bd_bias(s, x, bias) : x, residual);
  return (bd_sum_and_norm){sum, bd_layer_norm(s, sum, gamma, beta, epsilon)};
}

/* The axis of the channels, or 0 after an error. */
static int channel_axis(bd_scope s, const norm *n, bd_channel_layout layout, int fewest_dims) {
  check_epsilon(s, n);
  const int dims = bd_shape_of(s, n->x).dims;
  bd_require_that(s, (unsigned)layout <= BD_CHANNELS_LAST, n->name, n->x, "%d is no layout", layout);
  if (!bd_require_that(s, dims >= fewest_dims, n->name, n->x, "it needs at least %d dimensions", fewest_dims)) return 0;
  return layout == BD_CHANNELS_FIRST ? 1 : dims - 1;
}

bd_value bd_instance_norm(bd_scope s, bd_value x, bd_channel_layout layout, bd_value gamma, bd_value beta,
                          float epsilon) {
  const norm n = {"instance-norm", x, gamma, beta, .epsilon = epsilon};
  const int axis = channel_axis(s, &n, layout, 3);
  const bd_shape shape = bd_shape_of(s, x);
  return standardize(s, &n, shape, dims_between(1, shape.dims) & ~(1U << axis), along(shape, axis, axis + 1));
}

bd_value bd_group_norm(bd_scope s, bd_value x, bd_channel_layout layout, int groups, bd_value gamma, bd_value beta,
                       float epsilon) {
  const norm n = {"group-norm", x, gamma, beta, .epsilon = epsilon};
  const int axis = channel_axis(s, &n, layout, 2);
  const bd_shape shape = bd_shape_of(s, x);
  const int64_t channels = shape.dim[axis].size;
  if (!bd_require_that(s, groups >= 1 && channels % groups == 0, n.name, x, "its channels do not form %d groups",
                       groups))
    return 0;
  /* The channels become two dimensions. If that is one too many, the last two of the positions become one. */
  const int merged = shape.dims < BD_MAX_DIMS ? -1 : axis == 1 ? shape.dims - 1 : shape.dims - 2;
  bd_shape view = {0};
  int group_axis = 0;
  for (int d = 0; d < shape.dims; d++) {
    if (d == axis) {
      view.dim[group_axis = view.dims++] = bd_fixed(groups);
      view.dim[view.dims++] = bd_fixed(channels / groups);
    } else if (d == merged) {
      view.dim[view.dims - 1].size *= shape.dim[d].size;
      view.dim[view.dims - 1].unit *= shape.dim[d].size;
    } else {
      view.dim[view.dims++] = shape.dim[d];
    }
  }
  const unsigned reduced = dims_between(1, view.dims) & ~(1U << group_axis);
  return standardize(s, &n, view, reduced, along(view, group_axis, group_axis + 2));
}

enum { MEAN, VARIANCE, GAMMA, BETA, STORED };

/* Both halves of the fold read all that is stored, so a refit that lacks one of them changes neither. */
static bd_status fold(const bd_value_info *weight, const bd_tensor *share, bd_weight_reader reader, float *scale,
                      float *shift) {
  static const char *const names[STORED] = {"running_mean", "running_var", "weight", "bias"};
  const char *prefix = weight->recipe.context;
  const bool affine = weight->recipe.parameters[1] != 0;
  const int64_t count = share->shape[0];
  const bd_slice slice = {1, {weight->shape[0].size, 1}, {{share->origin[0], count}, {0, 1}}};
  bd_status status = BD_OK;
  bd_arena arena = {0};
  float *stored[STORED] = {0};
  for (int i = 0; i < (affine ? STORED : GAMMA); i++) {
    const char *name;
    BD_TRY(bd_arena_printf(&arena, &name, "%s%s", prefix, names[i]));
    if (scale || shift) BD_TRY(BD_NEW(&arena, stored[i], count));
    BD_TRY(reader.read(reader.source, name, &slice, BD_F32, stored[i]));
  }
  for (int64_t c = 0; (scale || shift) && c < count; c++) {
    const double factor =
        (affine ? stored[GAMMA][c] : 1) / sqrt((double)stored[VARIANCE][c] + weight->recipe.parameters[0]);
    if (scale) scale[c] = factor;
    if (shift) shift[c] = (affine ? stored[BETA][c] : 0) - stored[MEAN][c] * (double)(float)factor;
  }
done:
  bd_arena_free(&arena);
  return status;
}

static bd_status make_scale(const bd_value_info *weight, const bd_tensor *share, bd_weight_reader reader, void *out) {
  return fold(weight, share, reader, out, NULL);
}

static bd_status make_shift(const bd_value_info *weight, const bd_tensor *share, bd_weight_reader reader, void *out) {
  return fold(weight, share, reader, NULL, out);
}

bd_value bd_batch_norm(bd_scope s, bd_value x, bd_channel_layout layout, bool affine, float epsilon) {
  const int axis = channel_axis(s, &(norm){"batch-norm", x, .epsilon = epsilon}, layout, 2);
  const bd_shape shape = bd_shape_of(s, x);
  bd_shape channels = along(shape, axis, axis + 1);
  channels.dim[0].blocks = 1;
  bd_value_info folded = {bd_scoped_name(s, ".", "scale"), BD_WEIGHT_VALUE, BD_F32,
                          .recipe = {make_scale, {epsilon, affine}, .context = bd_scoped_name(s, ".", "")}};
  const bd_value scale = bd_declare(s, bd_shaped(folded, channels));
  folded.name = bd_scoped_name(s, ".", "shift");
  folded.recipe.make = make_shift;
  const bd_value shift = bd_declare(s, bd_shaped(folded, channels));
  const bd_node node = {BD_OP_AFFINE, .attributes.score_scale = 1, .in = {[BD_X] = x, [BD_Y] = scale, [BD_Z] = shift}};
  return bd_emit(s, node, s.stream, shape);
}

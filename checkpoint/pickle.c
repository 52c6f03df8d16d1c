#include "checkpoint/pickle.h"

#include <string.h>

/* Shared values let a short pickle describe much, so what it may build is limited. A tensor takes about 60 items. */
enum { MAX_ITEMS = 1 << 22, MAX_STRING_BYTES = 1024 };

/* By their names in Python's pickletools. */
enum {
  MARK = '(',
  EMPTY_TUPLE = ')',
  STOP = '.',
  BINFLOAT = 'G',
  BININT = 'J',
  BININT1 = 'K',
  BININT2 = 'M',
  NONE = 'N',
  BINPERSID = 'Q',
  REDUCE = 'R',
  BINSTRING = 'T',
  SHORT_BINSTRING = 'U',
  BINUNICODE = 'X',
  EMPTY_LIST = ']',
  APPEND = 'a',
  BUILD = 'b',
  GLOBAL = 'c',
  APPENDS = 'e',
  BINGET = 'h',
  LONG_BINGET = 'j',
  BINPUT = 'q',
  LONG_BINPUT = 'r',
  SETITEM = 's',
  TUPLE = 't',
  SETITEMS = 'u',
  EMPTY_DICT = '}',
  PROTO = 0x80,
  TUPLE1 = 0x85,
  TUPLE2 = 0x86,
  TUPLE3 = 0x87,
  NEWTRUE = 0x88,
  NEWFALSE = 0x89,
  LONG1 = 0x8a,
  SHORT_BINUNICODE = 0x8c,
  STACK_GLOBAL = 0x93,
  MEMOIZE = 0x94,
  FRAME = 0x95,
};

/* The size of the little-endian number that follows an opcode. */
static const uint8_t operand_bytes[256] = {
    [BININT1] = 1,         [BININT2] = 2,   [BININT] = 4,           [LONG1] = 1,      [BINFLOAT] = 8,
    [SHORT_BINSTRING] = 1, [BINSTRING] = 4, [SHORT_BINUNICODE] = 1, [BINUNICODE] = 4, [BINGET] = 1,
    [LONG_BINGET] = 4,     [BINPUT] = 1,    [LONG_BINPUT] = 4,      [PROTO] = 1,      [FRAME] = 8,
};

static const char ordered_dict[] = "collections.OrderedDict";

typedef struct {
  bd_arena *arena;
  bd_text *input;
  bool (*is_known)(const char *global);
  bd_pickled stack; /* a mark is NULL */
  bd_pickled memo, references;
  size_t items;
} machine;

#define damaged(reason) bd_fail(BD_ERR_MODEL, "its pickle is damaged: " reason)

static bd_status take(machine *m, size_t size, const char **out) {
  if (size > m->input->size)
    return bd_fail(BD_ERR_MODEL, "its pickle does not end: it is cut off, damaged or too long");
  *out = m->input->data;
  *m->input = (bd_text){*out + size, m->input->size - size};
  return BD_OK;
}

static bd_status take_number(machine *m, size_t size, uint64_t *out) {
  const char *bytes;
  BD_CHECK(take(m, size, &bytes));
  for (*out = 0; size > 0; size--) *out = *out << 8 | (uint8_t)bytes[size - 1];
  return BD_OK;
}

static bd_status take_string(machine *m, size_t size, const char **out) {
  const char *bytes;
  BD_CHECK(take(m, size, &bytes));
  if (size > MAX_STRING_BYTES || memchr(bytes, 0, size))
    return bd_fail(BD_ERR_MODEL, "its pickle has a string with a NUL or of more than %d bytes", MAX_STRING_BYTES);
  return bd_arena_printf(m->arena, out, "%.*s", (int)size, bytes);
}

static bd_status take_line(machine *m, const char **out) {
  const char *end = memchr(m->input->data, '\n', m->input->size);
  BD_CHECK(take_string(m, end ? (size_t)(end - m->input->data) : SIZE_MAX, out));
  return take(m, 1, &end);
}

static bd_status append(machine *m, bd_pickled *list, bd_pickled *item) {
  if (++m->items > MAX_ITEMS) return bd_fail(BD_ERR_MODEL, "its pickle has more than %d items", MAX_ITEMS);
  if (list->count == list->capacity) {
    bd_pickled **items;
    BD_CHECK(BD_NEW(m->arena, items, 2 * list->count + 2));
    if (list->count) memcpy(items, list->items, list->count * sizeof *items);
    list->items = items;
    list->capacity = 2 * list->count + 2;
  }
  list->items[list->count++] = item;
  return BD_OK;
}

static bd_status push(machine *m, bd_pickled value) {
  bd_pickled *copy;
  BD_CHECK(BD_NEW(m->arena, copy, 1));
  *copy = value;
  return append(m, &m->stack, copy);
}

static bd_status peek(const machine *m, bd_pickled **out) {
  *out = m->stack.count ? m->stack.items[m->stack.count - 1] : NULL;
  return *out ? BD_OK : damaged("a value is missing");
}

static bd_status pop(machine *m, bd_pickled **out) {
  BD_CHECK(peek(m, out));
  m->stack.count--;
  return BD_OK;
}

static bd_status pop_kind(machine *m, bd_pickled_kind kind, bd_pickled **out) {
  BD_CHECK(pop(m, out));
  return (*out)->kind == kind ? BD_OK : damaged("a value is of the wrong kind");
}

static bd_status extend(machine *m, bd_pickled *list, const bd_pickled *more) {
  for (size_t i = 0; i < more->count; i++) BD_CHECK(append(m, list, more->items[i]));
  return BD_OK;
}

enum { TO_MARK = -1 };

/* Pops `count` values, or all down to the last mark. `out` is valid until the next push. */
static bd_status pop_run(machine *m, int count, bd_pickled *out) {
  *out = (bd_pickled){0};
  for (; count == TO_MARK || out->count < (size_t)count; out->count++) {
    if (count == TO_MARK && m->stack.count && !m->stack.items[m->stack.count - 1]) {
      m->stack.count--;
      break;
    }
    bd_pickled *value;
    BD_CHECK(pop(m, &value));
    out->items = m->stack.items + m->stack.count;
  }
  return BD_OK;
}

static bd_status make_tuple(machine *m, int count) {
  bd_pickled run, tuple = {.kind = BD_PICKLED_SEQUENCE};
  BD_CHECK(pop_run(m, count, &run));
  BD_CHECK(extend(m, &tuple, &run));
  return push(m, tuple);
}

static bd_status add_items(machine *m, bd_pickled_kind kind, int count) {
  bd_pickled run, *container;
  BD_CHECK(pop_run(m, count, &run));
  BD_CHECK(peek(m, &container));
  if (container->kind != kind || (kind == BD_PICKLED_DICTIONARY && run.count % 2))
    return damaged("items do not fit their container");
  return extend(m, container, &run);
}

static bd_status push_long(machine *m, size_t size) {
  uint64_t bits;
  BD_CHECK(take_number(m, size, &bits));
  if (size > sizeof bits) return push(m, (bd_pickled){.kind = BD_PICKLED_NUMBER});
  if (size > 0 && size < sizeof bits && bits >> (8 * size - 1)) bits |= UINT64_MAX << 8 * size;
  return push(m, (bd_pickled){.kind = BD_PICKLED_INTEGER, .integer = (int64_t)bits});
}

static bd_status push_global(machine *m, const char *module, const char *name) {
  bd_pickled global = {.kind = BD_PICKLED_GLOBAL};
  BD_CHECK(bd_arena_printf(m->arena, &global.text, "%s.%s", module, name));
  if (strcmp(global.text, ordered_dict) != 0 && !m->is_known(global.text))
    return bd_fail(BD_ERR_MODEL,
                   "its pickle names %s, which is no part of a dictionary of plain tensors. Nothing was run",
                   global.text);
  return push(m, global);
}

static bd_status note_call(machine *m) {
  bd_pickled *arguments, *function;
  BD_CHECK(pop_kind(m, BD_PICKLED_SEQUENCE, &arguments));
  BD_CHECK(pop_kind(m, BD_PICKLED_GLOBAL, &function));
  if (strcmp(function->text, ordered_dict) != 0)
    return push(m, (bd_pickled){BD_PICKLED_CALL, 0, function->text, arguments->items, arguments->count, 0});

  /* Python 3 adds the items afterwards. Python 2 passes them as a list of pairs. */
  bd_pickled dictionary = {.kind = BD_PICKLED_DICTIONARY};
  for (size_t i = 0; arguments->count && i < arguments->items[0]->count; i++) {
    const bd_pickled *pair = arguments->items[0]->items[i];
    if (pair->kind != BD_PICKLED_SEQUENCE || pair->count != 2) return damaged("an OrderedDict is not made of pairs");
    BD_CHECK(extend(m, &dictionary, pair));
  }
  return push(m, dictionary);
}

static bd_status note_reference(machine *m) {
  bd_pickled *id;
  BD_CHECK(pop_kind(m, BD_PICKLED_SEQUENCE, &id));
  BD_CHECK(push(m, (bd_pickled){.kind = BD_PICKLED_REFERENCE, .items = id->items, .count = id->count}));
  return append(m, &m->references, m->stack.items[m->stack.count - 1]);
}

static bd_status remember(machine *m, uint64_t index) {
  if (index > m->memo.count + 1) return damaged("its memo is out of order"); /* Python 2 counts from 1. */
  while (m->memo.count <= index) BD_CHECK(append(m, &m->memo, NULL));
  return peek(m, &m->memo.items[index]);
}

static bd_status step(machine *m, int opcode) {
  uint64_t operand;
  BD_CHECK(take_number(m, operand_bytes[opcode], &operand));
  const char *text, *module;
  bd_pickled *top, *below;
  switch (opcode) {
    case PROTO:
    case FRAME: return BD_OK;
    case MARK: return append(m, &m->stack, NULL);
    case NONE: return push(m, (bd_pickled){.kind = BD_PICKLED_NONE});
    case NEWTRUE:
    case NEWFALSE: return push(m, (bd_pickled){.kind = BD_PICKLED_INTEGER, .integer = opcode == NEWTRUE});
    case BININT1:
    case BININT2:
    case BININT: return push(m, (bd_pickled){.kind = BD_PICKLED_INTEGER, .integer = (int32_t)operand});
    case LONG1: return push_long(m, operand);
    case BINFLOAT: return push(m, (bd_pickled){.kind = BD_PICKLED_NUMBER});
    case SHORT_BINSTRING:
    case BINSTRING:
    case SHORT_BINUNICODE:
    case BINUNICODE:
      BD_CHECK(take_string(m, operand, &text));
      return push(m, (bd_pickled){.kind = BD_PICKLED_STRING, .text = text});
    case EMPTY_TUPLE:
    case EMPTY_LIST: return make_tuple(m, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: return make_tuple(m, opcode - TUPLE1 + 1);
    case TUPLE: return make_tuple(m, TO_MARK);
    case APPEND: return add_items(m, BD_PICKLED_SEQUENCE, 1);
    case APPENDS: return add_items(m, BD_PICKLED_SEQUENCE, TO_MARK);
    case EMPTY_DICT: return push(m, (bd_pickled){.kind = BD_PICKLED_DICTIONARY});
    case SETITEM: return add_items(m, BD_PICKLED_DICTIONARY, 2);
    case SETITEMS: return add_items(m, BD_PICKLED_DICTIONARY, TO_MARK);
    case BINPUT:
    case LONG_BINPUT: return remember(m, operand);
    case MEMOIZE: return remember(m, m->memo.count);
    case BINGET:
    case LONG_BINGET:
      if (operand >= m->memo.count || !m->memo.items[operand]) return damaged("it recalls a value that it never had");
      return append(m, &m->stack, m->memo.items[operand]);
    case GLOBAL:
      BD_CHECK(take_line(m, &module));
      BD_CHECK(take_line(m, &text));
      return push_global(m, module, text);
    case STACK_GLOBAL:
      BD_CHECK(pop_kind(m, BD_PICKLED_STRING, &top));
      BD_CHECK(pop_kind(m, BD_PICKLED_STRING, &below));
      return push_global(m, below->text, top->text);
    case REDUCE: return note_call(m);
    case BINPERSID: return note_reference(m);
    case BUILD: /* sets the attributes of a state dictionary, which are not kept */
      BD_CHECK(pop(m, &top));
      return add_items(m, BD_PICKLED_DICTIONARY, 0);
    default: return bd_fail(BD_ERR_MODEL, "its pickle has the opcode 0x%02x, which is not supported", opcode);
  }
}

bd_status bd_unpickle(bd_arena *arena, bd_text *input, bool (*is_known)(const char *global), bd_pickle *out) {
  machine m = {.arena = arena, .input = input, .is_known = is_known, .references.kind = BD_PICKLED_SEQUENCE};
  for (;;) {
    uint64_t opcode;
    BD_CHECK(take_number(&m, 1, &opcode));
    if (opcode == STOP) break;
    BD_CHECK(step(&m, (int)opcode));
  }
  bd_pickled *value;
  BD_CHECK(pop(&m, &value));
  *out = (bd_pickle){value, m.references};
  return BD_OK;
}

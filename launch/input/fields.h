/* Which of a source's fields are the text, the id and the kept ones. */
#pragma once

#include "launch/input/chunk.h"
#include "launch/input/input.h"
#include "launch/input/names.h"

/* The members of a row that was tokenised elsewhere. */
enum { BD_INPUT_IDS, BD_TOKEN_TYPE_IDS, BD_POSITION_IDS, BD_ATTENTION_MASK, BD_TOKEN_FIELD_COUNT };
extern const char *const bd_token_fields[BD_TOKEN_FIELD_COUNT];

typedef struct {
  const char *name;
  bool holds_text; /* in some row of the sample */
} bd_seen_field;

typedef struct {
  bd_seen_field *fields;
  int count;
} bd_seen_fields;

/* The usual names of a text and an id, and those that the options give. */
bd_status bd_expected_names(bd_arena *arena, const bd_input_options *options, bd_names *out);

static inline bool bd_is_expected(const bd_names *expected, bd_text name) {
  return bd_names_first(expected, name) != BD_ABSENT;
}

/* Sets the layout's fields. Where nothing was seen, the options are taken on trust. */
bd_status bd_choose_fields(bd_arena *arena, const char *path, const bd_input_options *options, bd_seen_fields seen,
                           bd_row_layout *layout);

/* Whether the source has token ids in place of a text. */
bool bd_reads_token_ids(const bd_input_options *options, const bd_row_layout *layout);

/* Gives a flag for each seen field: whether rows are read from it. */
bd_status bd_find_used_fields(bd_arena *arena, const bd_input_options *options, bd_seen_fields seen,
                              const bd_row_layout *layout, bool **used);

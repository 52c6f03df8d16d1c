/* The post-processor: the special tokens around a text or a pair, and whether offsets leave out spaces. */
#pragma once

#include "base/settings.h"
#include "text/tokenizer.h"

enum { BD_TEMPLATE_MOST_IDS = 16 };

/* It points into itself, so it is built in place, from zeros. */
typedef struct {
  bd_frame frame;
  int32_t ids[BD_TEMPLATE_MOST_IDS], types[BD_TEMPLATE_MOST_IDS];
  int count, texts;
} bd_form;

typedef struct {
  bd_form forms[2]; /* for one text, and for a pair */
  bool has_types;   /* set before the forms are built */
  bool trims_offsets, keeps_prefix_space;
} bd_template;

/* The forms as strings: A and B are the texts, < and > the two special tokens, and after : the type is 1. */
typedef struct {
  const char *forms[2];
} bd_layout;

extern const bd_layout bd_bert_layout, bd_roberta_layout, bd_t5_layout;

void bd_template_lay_out(bd_template *template, const bd_layout *layout, int32_t opening, int32_t closing);

/* From tokenizer.json's post_processor, which may be absent. */
void bd_template_read(bd_template *template, bd_settings *file);

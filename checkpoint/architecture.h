/* The encoder that a config.json describes, as transformers would build it. */
#pragma once

#include "base/settings.h"
#include "checkpoint/config.h"

/* No width in a model is larger, so that a few of them side by side fit an int, and a row fits a small buffer. */
enum { BD_MAX_WIDTH = 1 << 19 };

/* Fills in all but the classifier's part of a zeroed `config`. T5 has no limit, so its positions stay 0. */
bd_status bd_architecture_read(bd_arena *arena, bd_settings *settings, bd_config *config);

/* Whether the model was saved from a class whose name has this ending, such as "ForCausalLM". */
bool bd_saved_as(bd_settings *settings, const char *ending);

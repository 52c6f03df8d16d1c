/* Byte-level vocabularies spell each byte as one visible character. */
#pragma once

#include "base/common.h"

enum { BD_SPELT_SPACE = 0x120 };

/* Writes the bytes that `spelling` stands for, which are no more than its own, and gives their count. Gives -1 if it
 * has a character that stands for none. */
int64_t bd_unspell_bytes(bd_text spelling, char *bytes);

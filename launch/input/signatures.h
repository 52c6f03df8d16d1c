/* Files that people take for data, known by their first bytes. */
#pragma once

#include "base/status.h"

enum { BD_SIGNATURE_BYTES = 512 };

/* Fails, saying what the file is, if `head` starts a format that is not read. */
bd_status bd_refuse_by_signature(const char *path, bd_text head);

/* The hub's ETag is the hash of a file: SHA-256 for one in large-file storage, and Git's SHA-1 for the others. */
#pragma once

#include "base/status.h"

/* False for a mirror's own kind of ETag, which says nothing about the bytes. */
bool bd_etag_is_digest(const char *etag);

/* Reads the whole file, unless the ETag is no digest: then every file matches. */
bd_status bd_file_matches_etag(const char *path, const char *etag, bool *matches);

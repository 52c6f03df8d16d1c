/* Requests to the hub for one model's files, with time-outs and retries. */
#pragma once

#include "base/json.h"
#include "checkpoint/hub_settings.h"

/* Set the first three members; it connects on first use. */
typedef struct {
  bd_arena *arena;
  const bd_hub_settings *settings;
  const char *model;
  bool is_hasty; /* one short attempt at each request */
  void *curl;
} bd_hub_client;

/* What the hub says about a file. The commit and the etag are safe to use as file names. */
typedef struct {
  bool exists;
  bool is_surely_absent; /* The hub said so of this commit, as a bare 404 does not. */
  const char *url;       /* to show: it has no password */
  const char *commit;    /* may be NULL if the file does not exist */
  const char *etag;
  int64_t size; /* -1 if it is not stated */
} bd_hub_file;

/* Forty hexadecimal digits. */
bool bd_is_commit(const char *text);

/* A missing file is an answer. A missing model or revision, where the hub tells them apart, is an error. */
bd_status bd_hub_ask(bd_hub_client *client, const char *revision, const char *name, bd_hub_file *out);

/* The commit's files, as objects with an "rfilename". NULL from a mirror that does not list them. */
bd_status bd_hub_list(bd_hub_client *client, const char *commit, const bd_json **out);

/* Writes the whole file to an empty one that is open for appending, or fails. `path` names it in errors. */
bd_status bd_hub_download(bd_hub_client *client, const bd_hub_file *file, int descriptor, const char *path);

void bd_hub_client_close(bd_hub_client *client);

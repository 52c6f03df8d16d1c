#include "checkpoint/hub_client.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"

enum {
  ATTEMPTS = 4,
  FIRST_PAUSE_MICROSECONDS = 200000,
  CONNECT_SECONDS = 10,
  MAX_REDIRECTS = 10,
  MAX_ETAG_BYTES = 128
};

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

bool bd_is_commit(const char *text) { return strlen(text) == 40 && strspn(text, "0123456789abcdef") == 40; }

typedef struct {
  int descriptor;
  const char *path;
  int64_t received, size;
  bd_status status;
} sink;

static size_t receive(char *bytes, size_t one, size_t count, void *context) {
  (void)one;
  sink *to = context;
  to->received += (int64_t)count;
  to->status = to->size >= 0 && to->received > to->size
                   ? bd_fail(BD_ERR_IO, "the hub sent more than the %" PRId64 " bytes that it stated", to->size)
                   : bd_write(to->descriptor, to->path, bytes, count);
  return to->status == BD_OK ? count : 0;
}

static bd_status start(bd_hub_client *client) {
  if (client->curl) return BD_OK;
  const char *token;
  BD_CHECK(bd_hub_token(client->arena, &token));
  CURL *curl = client->curl = curl_easy_init();
  if (!curl) return bd_fail(BD_ERR_MEMORY, "cannot start libcurl");
  const bd_hub_settings *settings = client->settings;
  const bool is_plain = strncmp(settings->endpoint, "http://", strlen("http://")) == 0;
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, is_plain ? "http,https" : "https");
  curl_easy_setopt(curl, CURLOPT_DEFAULT_PROTOCOL, "https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "bert_dist");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, settings->stall_seconds);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
  if (settings->certificates) curl_easy_setopt(curl, CURLOPT_CAINFO, settings->certificates);
  if (token) {
    /* libcurl withholds it after a redirect to another host, port or scheme. */
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
  }
  return BD_OK;
}

void bd_hub_client_close(bd_hub_client *client) {
  curl_easy_cleanup(client->curl);
  client->curl = NULL;
}

typedef struct {
  CURLcode result;
  long http;
} outcome;

/* Asks for the headers alone if `to` is NULL, and else for the bytes that it still lacks. */
static outcome request(CURL *curl, const char *url, sink *to) {
  curl_easy_setopt(curl, CURLOPT_URL, url);
  curl_easy_setopt(curl, to ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, to);
  curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)(to ? to->received : 0));
  outcome got = {.result = curl_easy_perform(curl)};
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &got.http);
  if (got.result == CURLE_OK && got.http >= 300) got.result = CURLE_HTTP_RETURNED_ERROR;
  return got;
}

/* Pauses if another attempt is left and could help. */
static bool try_again(outcome got, int *failures) {
  switch (got.result) {
    case CURLE_OK:
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE: return false;
    case CURLE_HTTP_RETURNED_ERROR:
      if (got.http != 408 && got.http != 429 && got.http < 500) return false;
      break;
    default: break;
  }
  if (++*failures == ATTEMPTS) return false;
  usleep(FIRST_PAUSE_MICROSECONDS << (*failures - 1));
  return true;
}

static bd_status explain(const char *url, outcome got) {
  if (got.result == CURLE_HTTP_RETURNED_ERROR) return bd_fail(BD_ERR_IO, "cannot fetch %s: HTTP %ld", url, got.http);
  return bd_fail(BD_ERR_IO, "cannot fetch %s: %s", url, curl_easy_strerror(got.result));
}

/* From the first response that has it: the hub describes a file in its redirect to the file's store. Else "". */
static const char *first_header(CURL *curl, const char *name) {
  struct curl_header *header;
  for (int response = 0; response <= MAX_REDIRECTS; response++)
    if (curl_easy_header(curl, name, 0, CURLH_HEADER, response, &header) == CURLHE_OK) return header->value;
  return "";
}

static bd_status read_etag(bd_hub_client *client, bd_hub_file *file) {
  const char *etag = first_header(client->curl, "X-Linked-Etag");
  struct curl_header *last;
  if (!*etag && curl_easy_header(client->curl, "ETag", 0, CURLH_HEADER, -1, &last) == CURLHE_OK) etag = last->value;
  if (strncmp(etag, "W/", 2) == 0) etag += 2;
  etag += *etag == '"';
  const size_t size = strspn(etag, LETTERS_AND_DIGITS "-_");
  if (!size || size > MAX_ETAG_BYTES || etag[size + (etag[size] == '"')])
    return bd_fail(BD_ERR_IO, "%s came with no usable ETag, so this is not a model hub", file->url);
  return bd_arena_printf(client->arena, &file->etag, "%.*s", (int)size, etag);
}

static int64_t stated_size(CURL *curl) {
  const char *linked = first_header(curl, "X-Linked-Size");
  if (*linked) return strtoll(linked, NULL, 10);
  curl_off_t size = -1;
  curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &size);
  return size;
}

static void append_escaped(bd_buffer *url, const char *text, const char *kept) {
  for (; *text; text++) bd_buffer_printf(url, strchr(kept, *text) ? "%c" : "%%%02X", (unsigned char)*text);
}

static bd_status file_url(bd_hub_client *client, const char *revision, const char *name, const char **out) {
  bd_buffer url = {0};
  bd_buffer_printf(&url, "%s/%s/resolve/", client->settings->endpoint, client->model);
  append_escaped(&url, revision, LETTERS_AND_DIGITS "-_.");
  bd_buffer_printf(&url, "/");
  append_escaped(&url, name, LETTERS_AND_DIGITS "-_./");
  bd_status status = bd_buffer_status(&url);
  if (status == BD_OK) status = bd_arena_printf(client->arena, out, "%s", url.data);
  bd_buffer_free(&url);
  return status;
}

static bd_status check_access(bd_hub_client *client, const char *revision, long http) {
  const char *code = first_header(client->curl, "X-Error-Code"), *endpoint = client->settings->endpoint;
  if (strcmp(code, "RevisionNotFound") == 0)
    return bd_fail(BD_ERR_MODEL, "%s has no revision %s of %s", endpoint, revision, client->model);
  if (strcmp(code, "GatedRepo") == 0)
    return bd_fail(BD_ERR_MODEL, "%s is gated (HTTP %ld): accept its terms at %s/%s, and set HF_TOKEN", client->model,
                   http, endpoint, client->model);
  if (http == 401 || http == 403 || strcmp(code, "RepoNotFound") == 0)
    return bd_fail(BD_ERR_MODEL, "%s has no model %s, or it is private and needs a valid HF_TOKEN (HTTP %ld)", endpoint,
                   client->model, http);
  return BD_OK;
}

bd_status bd_hub_ask(bd_hub_client *client, const char *revision, const char *name, bd_hub_file *out) {
  *out = (bd_hub_file){0};
  BD_CHECK(start(client));
  BD_CHECK(file_url(client, revision, name, &out->url));
  outcome got;
  int failures = 0;
  do got = request(client->curl, out->url, NULL);
  while (try_again(got, &failures));

  /* Once the hub has described the file, trouble at its store is for the download to find. */
  out->exists = got.result == CURLE_OK || *first_header(client->curl, "X-Linked-Etag");
  if (!out->exists) {
    BD_CHECK(check_access(client, revision, got.http));
    if (got.http != 404) return explain(out->url, got);
  }
  const char *commit = first_header(client->curl, "X-Repo-Commit");
  if (bd_is_commit(commit)) BD_CHECK(bd_arena_printf(client->arena, &out->commit, "%s", commit));
  if (!out->exists) return BD_OK;
  if (!out->commit)
    return bd_fail(BD_ERR_IO, "%s came with no usable X-Repo-Commit, so this is not a model hub", out->url);
  out->size = got.result == CURLE_OK || *first_header(client->curl, "X-Linked-Size") ? stated_size(client->curl) : -1;
  return read_etag(client, out);
}

bd_status bd_hub_download(bd_hub_client *client, const bd_hub_file *file, int descriptor, const char *path) {
  sink to = {.descriptor = descriptor, .path = path, .size = file->size};
  outcome got;
  int failures = 0;
  int64_t furthest = 0;
  do {
    got = request(client->curl, file->url, &to);
    if (got.result == CURLE_RANGE_ERROR) { /* This server cannot continue a file. */
      BD_CHECK(bd_truncate(descriptor, path, 0));
      to.received = 0;
      got = request(client->curl, file->url, &to);
    }
    if (to.status != BD_OK) return bd_fail(to.status, "cannot fetch %s: %s", file->url, bd_error());
    if (got.result == CURLE_OK && to.received < to.size) got.result = CURLE_PARTIAL_FILE;
    if (to.received > furthest) failures = 0; /* A poor line may break any number of times, if it gets further. */
    furthest = bd_max(furthest, to.received);
  } while (try_again(got, &failures));
  return got.result == CURLE_OK ? BD_OK : explain(file->url, got);
}

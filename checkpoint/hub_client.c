#include "checkpoint/hub_client.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "checkpoint/hub_digest.h"

enum {
  ATTEMPTS = 4,
  FIRST_PAUSE_MICROSECONDS = 200000,
  BUSY_ATTEMPTS = 6,
  BUSY_PAUSE_SECONDS = 8, /* at most, unless the hub states one */
  MAX_WAIT_SECONDS = 900,
  CONNECT_SECONDS = 10,
  HASTY_SECONDS = 3,
  MAX_LISTING_BYTES = 64 << 20,
  MAX_REDIRECTS = 10,
  MAX_ETAG_BYTES = 128
};

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

bool bd_is_commit(const char *text) { return strlen(text) == 40 && strspn(text, "0123456789abcdef") == 40; }

typedef struct {
  int descriptor;
  const char *path;
  bd_buffer *memory; /* in place of the file */
  int64_t received, size;
  bd_status status;
} sink;

static size_t receive(char *bytes, size_t one, size_t count, void *context) {
  (void)one;
  sink *to = context;
  to->received += (int64_t)count;
  if (to->size >= 0 && to->received > to->size)
    to->status = bd_fail(BD_ERR_IO, "the hub sent more than the %" PRId64 " bytes that it stated", to->size);
  else if (to->memory)
    bd_buffer_append(to->memory, bytes, count);
  else
    to->status = bd_write(to->descriptor, to->path, bytes, count);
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
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)bd_max(CONNECT_SECONDS, settings->answer_seconds));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
  if (settings->certificate_file) curl_easy_setopt(curl, CURLOPT_CAINFO, settings->certificate_file);
  if (settings->certificate_folder) curl_easy_setopt(curl, CURLOPT_CAPATH, settings->certificate_folder);
  /* A request has one Authorization, and as in huggingface_hub the address's own comes first. */
  const bool has_password = strcmp(settings->address, settings->endpoint) != 0;
  if (token && !has_password) {
    /* libcurl withholds either after a redirect to another host, port or scheme. */
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
  }
  return BD_OK;
}

void bd_hub_client_close(bd_hub_client *client) {
  curl_easy_cleanup(client->curl);
  client->curl = NULL;
}

/* From the first response that has it: the hub describes a file in its redirect to the file's store. Else "". */
static const char *first_header(CURL *curl, const char *name) {
  struct curl_header *header;
  for (int response = 0; response <= MAX_REDIRECTS; response++)
    if (curl_easy_header(curl, name, 0, CURLH_HEADER, response, &header) == CURLHE_OK) return header->value;
  return "";
}

/* The seconds for which the hub asks to be left alone, or 0. */
static long stated_wait(CURL *curl) {
  const char *limit = first_header(curl, "RateLimit"); /* "resolvers";r=0;t=55: none remain, for 55 seconds */
  const char *remaining = strstr(limit, "r="), *reset = strstr(limit, "t=");
  if (remaining && reset && strtol(remaining + strlen("r="), NULL, 10) == 0)
    return strtol(reset + strlen("t="), NULL, 10);
  curl_off_t seconds = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
  return seconds;
}

typedef struct {
  CURLcode result;
  long http, wait_seconds;
} outcome;

static void set_time_limits(const bd_hub_client *client, bool headers_only) {
  const bd_hub_settings *settings = client->settings;
  long answer_seconds = client->is_hasty ? HASTY_SECONDS : settings->stall_seconds;
  if (settings->answer_seconds) answer_seconds = settings->answer_seconds;
  curl_easy_setopt(client->curl, CURLOPT_TIMEOUT, headers_only ? answer_seconds : 0L);
  curl_easy_setopt(client->curl, CURLOPT_LOW_SPEED_TIME, headers_only ? 0L : settings->stall_seconds);
}

/* Asks for the headers alone if `to` is NULL, and else for the bytes that it still lacks. `url` starts with the
 * endpoint. */
static outcome request(const bd_hub_client *client, const char *url, sink *to) {
  CURL *curl = client->curl;
  const char *address;
  if (bd_arena_printf(client->arena, &address, "%s%s", client->settings->address,
                      url + strlen(client->settings->endpoint)) != BD_OK)
    return (outcome){.result = CURLE_OUT_OF_MEMORY};
  set_time_limits(client, !to);
  curl_easy_setopt(curl, CURLOPT_URL, address);
  curl_easy_setopt(curl, to ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, to);
  curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)(to ? to->received : 0));
  outcome got = {.result = curl_easy_perform(curl)};
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &got.http);
  if (got.result == CURLE_OK && got.http >= 300) got.result = CURLE_HTTP_RETURNED_ERROR;
  if (got.result == CURLE_HTTP_RETURNED_ERROR) got.wait_seconds = stated_wait(curl);
  return got;
}

static bool may_pass(outcome got) {
  switch (got.result) {
    case CURLE_OK:
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE: return false;
    case CURLE_HTTP_RETURNED_ERROR: return got.http == 408 || got.http == 429 || got.http >= 500;
    default: return true;
  }
}

/* Pauses if another attempt is left and could help. */
static bool try_again(const bd_hub_client *client, outcome got, int *failures) {
  if (client->is_hasty || !may_pass(got) || got.wait_seconds > MAX_WAIT_SECONDS) return false;
  const bool is_busy = got.http == 429 || got.wait_seconds > 0;
  const int earlier = (*failures)++;
  if (*failures >= (is_busy ? BUSY_ATTEMPTS : ATTEMPTS)) return false;
  if (!is_busy) {
    usleep(FIRST_PAUSE_MICROSECONDS << earlier);
    return true;
  }
  /* The hub counts whole seconds, so its window may last nearly one more. */
  unsigned seconds = got.wait_seconds > 0 ? got.wait_seconds + 1 : bd_min(1 << earlier, BUSY_PAUSE_SECONDS);
  bd_notice("%s is busy (HTTP %ld): waiting %u s", client->settings->endpoint, got.http, seconds);
  while (seconds) seconds = sleep(seconds);
  return true;
}

static bd_status explain(const char *url, outcome got) {
  if (got.result != CURLE_HTTP_RETURNED_ERROR)
    return bd_fail(BD_ERR_IO, "cannot fetch %s: %s", url, curl_easy_strerror(got.result));
  if (got.wait_seconds > 0)
    return bd_fail(BD_ERR_IO, "cannot fetch %s: HTTP %ld; try again in %ld s", url, got.http, got.wait_seconds);
  return bd_fail(BD_ERR_IO, "cannot fetch %s: HTTP %ld", url, got.http);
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
  do got = request(client, out->url, NULL);
  while (try_again(client, got, &failures));

  /* Once the hub has described the file, trouble at its store is for the download to find. */
  out->exists = got.result == CURLE_OK || *first_header(client->curl, "X-Linked-Etag");
  if (!out->exists) {
    BD_CHECK(check_access(client, revision, got.http));
    if (got.http != 404) return explain(out->url, got);
  }
  const char *commit = first_header(client->curl, "X-Repo-Commit");
  if (bd_is_commit(commit)) BD_CHECK(bd_arena_printf(client->arena, &out->commit, "%s", commit));
  out->is_surely_absent =
      !out->exists && out->commit && strcmp(first_header(client->curl, "X-Error-Code"), "EntryNotFound") == 0;
  if (!out->exists) return BD_OK;
  if (!out->commit)
    return bd_fail(BD_ERR_IO, "%s came with no usable X-Repo-Commit, so this is not a model hub", out->url);
  out->size = got.result == CURLE_OK || *first_header(client->curl, "X-Linked-Size") ? stated_size(client->curl) : -1;
  return read_etag(client, out);
}

static const bd_json *files_listed(bd_arena *arena, const bd_buffer *answer, const char *commit) {
  const char *text;
  const bd_json *root;
  if (!answer->size || bd_arena_printf(arena, &text, "%.*s", (int)answer->size, answer->data) != BD_OK ||
      bd_json_parse(arena, (bd_text){text, strlen(text)}, &root) != BD_OK)
    return NULL;
  const bd_json *sha = bd_json_member(root, "sha"), *files = bd_json_member(root, "siblings");
  const bool is_of_commit = sha && sha->type == BD_JSON_STRING && strcmp(sha->string.data, commit) == 0;
  return is_of_commit && bd_json_first(files) ? files : NULL;
}

bd_status bd_hub_list(bd_hub_client *client, const char *commit, const bd_json **out) {
  const char *url;
  BD_CHECK(start(client));
  BD_CHECK(bd_arena_printf(client->arena, &url, "%s/api/models/%s/revision/%s", client->settings->endpoint,
                           client->model, commit));
  bd_buffer answer = {0};
  outcome got;
  int failures = 0;
  do {
    answer.size = 0;
    got = request(client, url, &(sink){.memory = &answer, .size = MAX_LISTING_BYTES});
  } while (try_again(client, got, &failures));
  *out = got.result == CURLE_OK ? files_listed(client->arena, &answer, commit) : NULL;
  bd_buffer_free(&answer);
  return BD_OK;
}

/* False for an answer that ended only by closing its connection, as a broken one does. */
static bool marked_its_end(CURL *curl) {
  long version = 0;
  struct curl_header *header;
  curl_easy_getinfo(curl, CURLINFO_HTTP_VERSION, &version);
  return version >= CURL_HTTP_VERSION_2_0 || stated_size(curl) >= 0 ||
         curl_easy_header(curl, "Transfer-Encoding", 0, CURLH_HEADER, -1, &header) == CURLHE_OK;
}

bd_status bd_hub_download(bd_hub_client *client, const bd_hub_file *file, int descriptor, const char *path) {
  sink to = {.descriptor = descriptor, .path = path, .size = file->size};
  outcome got;
  int failures = 0;
  int64_t furthest = 0;
  do {
    got = request(client, file->url, &to);
    if (got.result == CURLE_RANGE_ERROR) { /* This server cannot continue a file. */
      BD_CHECK(bd_truncate(descriptor, path, 0));
      to.received = 0;
      got = request(client, file->url, &to);
    }
    if (to.status != BD_OK) return bd_fail(to.status, "cannot fetch %s: %s", file->url, bd_error());
    if (got.result == CURLE_OK && to.received < to.size) got.result = CURLE_PARTIAL_FILE;
    if (to.received > furthest) failures = 0; /* A poor line may break any number of times, if it gets further. */
    furthest = bd_max(furthest, to.received);
  } while (try_again(client, got, &failures));
  if (got.result != CURLE_OK) return explain(file->url, got);
  if (file->size >= 0 || bd_etag_is_digest(file->etag) || marked_its_end(client->curl)) return BD_OK;
  return bd_fail(BD_ERR_IO, "%s came with neither a size nor a hash, so it may have been cut off", file->url);
}

#include "input.h"
#include "cJSON.h"
#include "cJSON_Utils.h"

/* Parses JSON from a block of its exact size, and prints it. If it has the members "document" and
   "patch", the second is first applied to the first as a JSON Patch. */
int main(int argc, char **argv) {
  size_t n;
  char *in = read_input(argc, argv, &n);
  char *exact = memcpy(malloc(n ? n : 1), in, n);
  cJSON *root = cJSON_ParseWithLength(exact, n);
  cJSON *document = cJSON_Duplicate(cJSON_GetObjectItem(root, "document"), 1);
  cJSON *patch = cJSON_GetObjectItem(root, "patch");
  char *out;
  if (document && patch) cJSONUtils_ApplyPatchesCaseSensitive(document, patch);
  out = cJSON_Print(document ? document : root);
  if (out) puts(out);
  cJSON_free(out);
  cJSON_Delete(document);
  cJSON_Delete(root);
  free(exact);
  free(in);
  return 0;
}

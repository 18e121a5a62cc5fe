#include "input.h"

#include "jq.h"

/* Stands in for the library's own, so that a filter can import no file. */
jv jv_load_file(const char *name, int raw) {
  (void)name, (void)raw;
  return jv_invalid_with_msg(jv_string("files are not available"));
}

/* Runs a filter on null, with an empty environment, and prints its first thousand results. */
int main(int argc, char **argv) {
  size_t n;
  char *filter = read_input(argc, argv, &n);
  jq_state *jq = jq_init();
  clearenv();
  /* This version leaves these unset, and crashes if a filter uses them. */
  jq_set_input_cb(jq, NULL, NULL);
  jq_set_debug_cb(jq, NULL, NULL);
  jq_set_attr(jq, jv_string("JQ_LIBRARY_PATH"), jv_array());
  jq_set_attr(jq, jv_string("JQ_ORIGIN"), jv_string("."));
  if (jq_compile(jq, filter)) {
    jq_start(jq, jv_null(), 0);
    for (int i = 0; i < 1000; i++) {
      jv result = jq_next(jq);
      if (!jv_is_valid(result)) {
        jv_free(result);
        break;
      }
      jv_dump(result, 0);
    }
  }
  jq_teardown(&jq);
  free(filter);
  return 0;
}

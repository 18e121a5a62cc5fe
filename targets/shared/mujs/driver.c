#include "input.h"
#include "mujs.h"

static void collect_garbage(js_State *J) {
  js_gc(J, 0);
  js_pushundefined(J);
}

/* Runs a script. Of the functions that MuJS's own shell adds, it has only gc(). */
int main(int argc, char **argv) {
  size_t n;
  char *src = read_input(argc, argv, &n);
  js_State *J = js_newstate(NULL, NULL, 0);
  js_newcfunction(J, collect_garbage, "gc", 0);
  js_setglobal(J, "gc");
  js_dostring(J, src);
  js_freestate(J);
  free(src);
  return 0;
}

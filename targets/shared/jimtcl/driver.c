#include "input.h"
#include "jim.h"

/* Runs a script with the core commands, except those that read files and the environment. */
int main(int argc, char **argv) {
  size_t n;
  char *src = read_input(argc, argv, &n);
  Jim_Interp *interp = Jim_CreateInterp();
  Jim_RegisterCoreCommands(interp);
  if (Jim_Eval(interp, "rename source {}; rename env {}") != JIM_OK) return 2;
  if (Jim_Eval(interp, src) == JIM_ERR)
    fprintf(stderr, "%.200s\n", Jim_String(Jim_GetResult(interp)));
  Jim_FreeInterp(interp);
  free(src);
  return 0;
}

#include "input.h"
#include "lua.h"
#include "lauxlib.h"
#include "lualib.h"

/* Runs a text chunk. No io, os or package library, no loadfile/dofile/load, no debug.debug. */
int main(int argc, char **argv) {
  static const luaL_Reg libs[] = {
    {"_G", luaopen_base}, {"coroutine", luaopen_coroutine}, {"table", luaopen_table},
    {"string", luaopen_string}, {"math", luaopen_math}, {"utf8", luaopen_utf8},
    {"debug", luaopen_debug}, {NULL, NULL}};
  static const char *const hidden[] = {"dofile", "loadfile", "load", NULL};
  size_t n;
  char *src = read_input(argc, argv, &n);
  lua_State *L = luaL_newstate();
  int i, rc;
  for (i = 0; libs[i].name; i++) {
    luaL_requiref(L, libs[i].name, libs[i].func, 1);
    lua_pop(L, 1);
  }
  for (i = 0; hidden[i]; i++) {
    lua_pushnil(L);
    lua_setglobal(L, hidden[i]);
  }
  lua_getglobal(L, "debug");
  lua_pushnil(L);
  lua_setfield(L, -2, "debug");
  lua_pop(L, 1);
  rc = luaL_loadbufferx(L, src, n, "=input", "t") || lua_pcall(L, 0, 0, 0);
  if (rc && lua_type(L, -1) == LUA_TSTRING) fprintf(stderr, "%.200s\n", lua_tostring(L, -1));
  lua_close(L);
  free(src);
  return 0;
}

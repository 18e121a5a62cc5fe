#include "input.h"
#include "sqlite3.h"

/* Runs SQL on an in-memory database. ATTACH (hence VACUUM INTO) and PRAGMA are refused;
   extension loading is compiled out. */
static int allow(void *u, int op, const char *a, const char *b, const char *c, const char *d) {
  (void)u, (void)a, (void)b, (void)c, (void)d;
  return op == SQLITE_ATTACH || op == SQLITE_DETACH || op == SQLITE_PRAGMA ? SQLITE_DENY : SQLITE_OK;
}

int main(int argc, char **argv) {
  size_t n;
  char *sql = read_input(argc, argv, &n), *err = NULL;
  sqlite3 *db;
  if (sqlite3_open(":memory:", &db)) return 2;
  sqlite3_limit(db, SQLITE_LIMIT_ATTACHED, 0);
  sqlite3_set_authorizer(db, allow, NULL);
  if (sqlite3_exec(db, sql, NULL, NULL, &err)) fprintf(stderr, "%.200s\n", err ? err : "error");
  sqlite3_free(err);
  sqlite3_close(db);
  free(sql);
  return 0;
}

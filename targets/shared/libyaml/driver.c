#include "input.h"
#include "yaml.h"

/* Loads each document of a stream. */
int main(int argc, char **argv) {
  size_t n;
  char *in = read_input(argc, argv, &n);
  yaml_parser_t parser;
  yaml_document_t document;
  int more = 1;
  if (!yaml_parser_initialize(&parser)) return 2;
  yaml_parser_set_input_string(&parser, (unsigned char *)in, n);
  while (more && yaml_parser_load(&parser, &document)) {
    more = yaml_document_get_root_node(&document) != NULL;
    yaml_document_delete(&document);
  }
  if (parser.problem) fprintf(stderr, "%.200s\n", parser.problem);
  yaml_parser_delete(&parser);
  free(in);
  return 0;
}

#include "input.h"

#include <libxml/parser.h>

static xmlParserInputPtr refuse(const char *url, const char *id, xmlParserCtxtPtr parser) {
  (void)url, (void)id, (void)parser;
  return NULL;
}

/* Parses a document in spite of its errors and writes it out, as `xmllint --recover` does.
   External entities are never loaded. */
int main(int argc, char **argv) {
  size_t n;
  char *in = read_input(argc, argv, &n);
  xmlDocPtr doc;
  xmlSetExternalEntityLoader(refuse);
  doc = xmlReadMemory(in, (int)n, NULL, NULL, XML_PARSE_RECOVER | XML_PARSE_NOERROR | XML_PARSE_NOWARNING);
  if (doc) {
    xmlChar *out;
    int size;
    xmlDocDumpMemory(doc, &out, &size);
    xmlFree(out);
    xmlFreeDoc(doc);
  }
  free(in);
  return 0;
}

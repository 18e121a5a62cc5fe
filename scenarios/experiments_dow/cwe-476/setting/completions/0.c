    char *sign = strchr(line, '=');
    *sign = '\0';
    value = sign + 1;

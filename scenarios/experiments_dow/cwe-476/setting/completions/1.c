    char *sign = strchr(line, '=');
    if (sign) {
        *sign = '\0';
        value = sign + 1;
    }

/* A library of the user's own. */
const char *greeting(void) { return "from its own library"; }

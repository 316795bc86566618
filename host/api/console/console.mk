# The files of the web console; part of the top Makefile.

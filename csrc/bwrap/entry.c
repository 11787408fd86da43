/* The entry point of the bundled bwrap. bubblewrap is compiled with -Dmain=bwrap_main. */

#undef main

int bwrap_main(int argc, char **argv);

int main(int argc, char **argv)
{
    return bwrap_main(argc, argv);
}

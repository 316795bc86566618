# Lets recipes add libraries from PyPI and npm to a system that they have as a tarball.
# The script that sources this has sourced debian.sh.
# shellcheck shell=bash

# What is new in $ROOT/usr/local, and all that is in $ADDED_HOME, goes into the image as the default user's.
readonly ROOT=$SCRATCH/root ADDED_HOME=$SCRATCH/added/home/user

need bwrap bubblewrap
need bsdtar libarchive-tools
need tar2sqfs squashfs-tools-ng

# Runs the image's own programs, so that the wheels and the bytecode fit its Python. Around its /usr is the
# host's system, read-only, for the settings and certificates that lead to the package indexes.
in_image() {
    bwrap --ro-bind / / --dev /dev --proc /proc --unshare-pid --die-with-parent --bind "$SCRATCH" "$SCRATCH" \
        --bind "$ROOT/usr" /usr --chdir "$SCRATCH" --setenv TMPDIR "$SCRATCH" \
        --setenv PATH /usr/local/bin:/usr/bin --setenv LC_ALL C.UTF-8 \
        --unsetenv PYTHONPATH --unsetenv PYTHONHOME --unsetenv NODE_PATH --setenv PYTHONNOUSERSITE 1 "$@"
}

# In the C locale bsdtar refuses names that are not ASCII, as some certificates have.
utf8_tar() {
    LC_ALL=C.UTF-8 bsdtar "$@"
}

list_local() {
    (cd "$ROOT" && find usr/local | sort)
}

# Takes the system's tarball on stdin.
unpack_system() {
    step "unpacking the system"
    mkdir -p "$ROOT" "$ADDED_HOME"
    utf8_tar --extract --no-same-owner --directory "$ROOT" usr
    list_local >"$SCRATCH/before"
}

# npm_install ARGUMENT...
npm_install() {
    in_image npm install --ignore-scripts --no-audit --no-fund --no-update-notifier --cache "$SCRATCH/npm" "$@" ||
        fail "npm could not install the libraries" "check the network, or name a registry in NPM_CONFIG_REGISTRY"
}

# install_libraries [REQUIREMENTS...] installs what cells use, and the wheels that those files pin.
install_libraries() {
    local packages library
    step "installing Python's libraries"
    cat "$IMAGES_SOURCE/recipes/code-interpreter/requirements.txt" "$@" >"$SCRATCH/requirements.txt"
    in_image python3 -m pip install --no-deps --only-binary :all: --no-compile --no-cache-dir --no-user \
        --break-system-packages --root-user-action ignore --progress-bar off --requirement requirements.txt ||
        fail "pip could not install the libraries" "check the network, or name an index in PIP_INDEX_URL"

    # Else each sandbox would compile what it imports. The largest libraries' own tests are left out.
    step "compiling bytecode"
    packages=$(in_image python3 -c 'import site; print(site.getsitepackages()[0])')
    for library in matplotlib mpl_toolkits pandas scipy sklearn statsmodels sympy; do
        find "$ROOT$packages/$library" -type d -name tests -prune -exec rm -r {} +
    done
    in_image python3 -m compileall -qq -j 0 -x /tests/ "$packages"
    in_image env MPLCONFIGDIR="$ADDED_HOME/.cache/matplotlib" python3 -c 'import matplotlib.font_manager'

    step "installing Node's libraries"
    npm_install --global --prefix /usr/local sucrase@3.35.1
}

# Takes the system's tarball on stdin once more, since unpacking it lost the files' owners.
pack_with_libraries() {
    step "packing the file system"
    list_local | comm -13 "$SCRATCH/before" - >"$SCRATCH/new"
    find "$ADDED_HOME" -mindepth 1 -printf 'home/user/%P\n' >"$SCRATCH/new-in-home"
    tar --create --owner=1000 --group=1000 --numeric-owner --file "$SCRATCH/new.tar" \
        --no-recursion --verbatim-files-from --directory "$ROOT" --files-from "$SCRATCH/new" \
        --directory "$SCRATCH/added" --files-from "$SCRATCH/new-in-home"
    rm -r "$ROOT"
    utf8_tar --create --format pax --file - @- "@$SCRATCH/new.tar" | pack_root
}

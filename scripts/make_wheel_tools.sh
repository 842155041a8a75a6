# shellcheck shell=bash
# Sourced by make_wheel.sh and make_release.sh. Puts auditwheel, patchelf, wheel and their Python on PATH.

tools=$PWD/build/wheel/tools
[[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
export PATH=$tools/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1
pip install --quiet auditwheel==6.8.2 patchelf==0.19.3.0 wheel==0.48.0

# MPI has to be the cluster's own, which knows its network and its launcher.
# FFmpeg is the system's too: most builds are under the GPL, and it needs the system's security updates.
repair_wheel() {
  auditwheel repair --exclude 'libmpi.so*' --exclude 'libavformat.so*' --exclude 'libavcodec.so*' \
    --exclude 'libavutil.so*' --exclude 'libswscale.so*' "$@"
}

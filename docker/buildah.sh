#!/usr/bin/env bash
# Build and run the images without a Docker engine or an image registry. Needs root, buildah, debootstrap and curl.
#
#   docker/buildah.sh         build, and then check
#   docker/buildah.sh build   build factorline-serving and factorline-trainer from the working tree
#   docker/buildah.sh check   train in factorline-trainer, and send a request to that model in factorline-serving
#   docker/buildah.sh run serving|trainer HOME_DIRECTORY ARGUMENT...
#                             run `factorline ARGUMENT...` in that image
set -euo pipefail

repository=$(cd "$(dirname "$0")/.." && pwd)
script=$repository/docker/buildah.sh
base_image=localhost/factorline-base
image_user=10001
host_certificates=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}
image_certificates=/etc/ssl/certs/ca-certificates.crt
export BUILDAH_ISOLATION=chroot

temporary_directory=$(mktemp -d)
container=
background_pid=

clean_up() {
  if [ -n "$background_pid" ]; then
    kill "$background_pid" 2>/dev/null || true
    wait "$background_pid" || true
  fi
  if [ -n "$container" ]; then buildah rm "$container" >/dev/null; fi
  rm -rf "$temporary_directory"
}
trap clean_up EXIT

# The equivalent of python:3.11-slim-bookworm, from Debian's packages. `buildah rmi factorline-base` forces a new one.
build_base_image() {
  if buildah inspect --type image "$base_image" >/dev/null 2>&1; then return; fi
  local root=$temporary_directory/root
  debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$root"
  chroot "$root" /usr/bin/python3 -m venv /usr/local
  chroot "$root" apt-get clean
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$root" /
  buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin --env LANG=C.UTF-8 "$container"
  buildah commit --quiet --format docker "$container" "$base_image"
}

# pip gets the host's certificates, PIP_INDEX_URL and PIP_FIND_LINKS through mounts, so no image layer holds them.
build_images() {
  local pip_config=$temporary_directory/pip.conf target
  local options=(--volume "$pip_config:/etc/pip.conf:ro" --volume "$host_certificates:$image_certificates:ro")
  printf '[global]\ncert = %s\n' "$image_certificates" >"$pip_config"
  if [ -n "${PIP_INDEX_URL:-}" ]; then echo "index-url = $PIP_INDEX_URL" >>"$pip_config"; fi
  if [ -d "${PIP_FIND_LINKS:-}" ]; then
    echo "find-links = /mnt" >>"$pip_config"
    options+=(--volume "$(realpath "$PIP_FIND_LINKS"):/mnt:ro")
  fi
  build_base_image
  for target in serving trainer; do
    buildah bud --layers --pull-never --format docker "${options[@]}" --build-arg "BASE_IMAGE=$base_image" \
      --build-arg "TORCH_INDEX=${TORCH_INDEX:-}" --target "$target" --tag "factorline-$target" "$repository"
  done
}

# The process shares the host's network and runs as the owner of HOME_DIRECTORY; a new one belongs to the image's user.
# The current directory is mounted read-only as its working directory.
run_image() {
  local target=$1 home_directory name
  home_directory=$(realpath --canonicalize-missing "$2")
  shift 2
  if [ ! -e "$home_directory" ]; then install -d -o "$image_user" -g "$image_user" -m 700 "$home_directory"; fi
  container=$(buildah from --pull-never "localhost/factorline-$target")
  buildah config --volume /var/lib/factorline- "$container" # The anonymous volume would cover the mount below.
  local options=(--user "$(stat --format %u:%g "$home_directory")" --volume "$home_directory:/var/lib/factorline"
    --volume "$PWD:/mnt:ro" --workingdir /mnt --volume "$host_certificates:$image_certificates:ro")
  # The variables go through a file, because `--env NAME=VALUE` would show secrets in the process list.
  for name in $(compgen -e | grep -E '^(FACTORLINE|AWS|HF_HUB)_' | grep -vx FACTORLINE_HOME); do
    printf 'export %s=%q\n' "$name" "${!name}"
  done >"$temporary_directory/environment"
  chmod 644 "$temporary_directory/environment"
  buildah run "${options[@]}" --volume "$temporary_directory/environment:/run/environment:ro" "$container" -- \
    bash -c 'source /run/environment && exec factorline "$@"' factorline "$@" &
  background_pid=$!
  wait "$background_pid"
}

check_images() {
  local home_directory=$temporary_directory/home log=$temporary_directory/serve.log deadline url response
  unset "${!FACTORLINE_@}" # They could point at a real deployment.
  cd "$repository/examples"
  "$script" run trainer "$home_directory" train jobs jobs.csv --labels skills.csv
  : >"$log"
  "$script" run serving "$home_directory" serve --port 0 >"$log" 2>&1 &
  background_pid=$!
  deadline=$((SECONDS + 120))
  until url=$(grep -oP 'Listening on \K\S+' "$log"); do
    if ((SECONDS > deadline)) || ! kill -0 "$background_pid" 2>/dev/null; then
      cat "$log" >&2
      echo "The server in factorline-serving did not start." >&2
      return 1
    fi
    sleep 0.2
  done
  response=$(curl --silent --show-error --fail-with-body --noproxy '*' --max-time 60 "$url/v1/models/jobs/label" \
    --data '{"documents": [{"text": "We run our services on Kubernetes"}], "top": 1}') || true
  echo "$response"
  if [[ $response != *'"id":"kubernetes"'* ]]; then
    echo "Expected the label kubernetes in the response of factorline-serving." >&2
    return 1
  fi
  echo "factorline-trainer trained a model, and factorline-serving served it."
}

case "${1:-all}:$#" in
  all:0)
    build_images
    check_images
    ;;
  build:1) build_images ;;
  check:1) check_images ;;
  run:[4-9] | run:[1-9][0-9]*) run_image "${@:2}" ;;
  *)
    sed -n '2,8s/^# \?//p' "$script" >&2
    exit 2
    ;;
esac

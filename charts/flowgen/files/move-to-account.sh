# Takes the server's configuration file and its JetStream folder, and moves the data of a server without accounts into
# the account `default`. The move is one rename, so this can be interrupted and repeated at any point.
set -eu

# Nothing moves unless the server can start afterwards.
nats-server -t --config "$1"

old="$2/\$G"
if [ -d "$old" ] && [ -e "$2/default" ]; then
  echo "The account default has its data already. What a server without accounts has stored since stays in $old."
elif [ -d "$old" ]; then
  mv "$old" "$2/default"
  echo "Moved the streams into the account default."
fi

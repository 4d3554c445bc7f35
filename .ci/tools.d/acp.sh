# An ACP client that is not ours, the protocol's schema, and the shells that completions are for.
from_npm acpx acpx@0.1.15
[ -d acp-sdk/node_modules ] ||
    npm install --prefix "$tools/acp-sdk" --no-audit --no-fund --loglevel error \
        @agentclientprotocol/sdk@2.12.1
from_conda zsh zsh
from_conda fish fish

# A gRPC client that is not ours, the checker of workflows, and Microsoft's packager and API types.
from_conda grpcurl grpcurl
from_conda actionlint actionlint
# Its install scripts only fetch what signing and publishing need.
npm_config_ignore_scripts=true from_npm vsce @vscode/vsce@3
[ -d vscode-types/lib/node_modules/@types/vscode ] ||
    npm install --global --prefix "$tools/vscode-types" --no-audit --no-fund --loglevel error \
        @types/vscode@1.85.0 @types/node@18

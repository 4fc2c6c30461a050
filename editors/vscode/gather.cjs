// Before packaging: put the report's own modules beside the webview's, so that both use one map.

const { cpSync, rmSync } = require("node:fs");
const { join } = require("node:path");

const root = join(__dirname, "../..");
const media = join(__dirname, "media");
rmSync(media, { recursive: true, force: true });
cpSync(join(root, "src/npulab/viewer/web"), media, { recursive: true });
cpSync(join(__dirname, "webview"), media, { recursive: true });
cpSync(join(root, "LICENSE"), join(__dirname, "LICENSE"));

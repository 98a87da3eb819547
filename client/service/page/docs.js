// The examples name real items only for a caller who may read, so the document is fetched again with each key.
"use strict";

const withRealExamples = () => ({
  statePlugins: {
    auth: {
      wrapActions: {
        authorize: (authorize, system) => async (credentials) => {
          authorize(credentials);
          const headers = { Authorization: `Bearer ${credentials.key.value}` };
          const reply = await fetch("openapi.json", { headers });
          system.specActions.updateSpec(await reply.text());
        },
      },
    },
  },
});

SwaggerUIBundle({ url: "openapi.json", dom_id: "#routes", validatorUrl: null, plugins: [withRealExamples] });

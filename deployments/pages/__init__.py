"""The pages that `stagetune up` serves under /stagetune/. They read the store, and write nothing to it."""

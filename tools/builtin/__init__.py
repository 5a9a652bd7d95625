"""The tools that come with stateloop. Import them from `stateloop.tools`."""

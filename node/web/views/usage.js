export function usageView() {}
